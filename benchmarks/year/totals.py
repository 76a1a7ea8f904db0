"""`python benchmarks/year/totals.py TRACE` adds up a trace by itself, with no code of nodemend's or of the replay's."""

import json
import sys
from collections import Counter
from pathlib import Path


def totals(path: Path) -> tuple[int, int, float]:
    """The faults, the servers that had any, and the days for which a server had at least one open."""
    events = sorted(json.loads(path.read_text(encoding="utf-8-sig")), key=lambda event: event["event_time"])
    standing: Counter[str] = Counter()
    days = last = 0.0
    for event in events:
        days += (event["event_time"] - last) * sum(number > 0 for number in standing.values())
        last = event["event_time"]
        standing[event["node_id"]] += 1 if event["event_type"] == "fault_start" else -1
    return sum(event["event_type"] == "fault_start" for event in events), len(standing), days


if __name__ == "__main__":
    print("{} faults on {} servers, and {:,.2f} node-days".format(*totals(Path(sys.argv[1]))))
