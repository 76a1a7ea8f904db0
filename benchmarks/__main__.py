"""Runs the cases that are named, or all of them, each on a sandbox of its own."""

import sys
import traceback
from argparse import ArgumentParser
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from benchmarks import (
    api,
    console,
    costs,
    fences,
    figures,
    growth,
    jobs,
    large_rolls,
    neighbours,
    outages,
    power,
    publishers,
    races,
    reports,
    rolls,
)

CASES = {
    case.__name__: case
    for case in (
        *(races.one_node, races.storm, races.budget_opens, races.event_to_cordon),
        *(costs.requests, costs.flood, costs.start_up),
        *(growth.storms, growth.two_workers, growth.large_clusters, growth.admission),
        *(neighbours.many_faults, neighbours.unknown_names, neighbours.busy_budget, neighbours.lifted_cordons),
        *(publishers.empty_lists, publishers.large_batches, publishers.idle_publishers),
        *(neighbours.slow_webhook, outages.failover, publishers.redis_hangs),
        *(power.power_cycle, power.power_cycles, power.silent_bmcs, power.doctor, fences.fence_in_a_storm),
        *(jobs.job_ends, jobs.notifications),
        *(rolls.roll, rolls.fault_in_a_roll, large_rolls.large_roll),
        *(api.api_request, api.api_pages, reports.reports),
        *(console.console, console.watched_storm),
    )
}


def _stolen_since(before: Any) -> float:
    """A busy host slows the engine, with its several processes, more than it does a baseline."""
    now = psutil.cpu_times()
    return float((now.steal - before.steal) / (sum(now) - sum(before)))


def main() -> None:
    parser = ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--plot", type=Path, help="draw the cases that have baselines into this PNG file")
    parser.add_argument("--plot-rolls", type=Path, help="draw the case `roll` into this PNG file")
    asked = parser.parse_args()
    if unknown := set(asked.cases) - CASES.keys():
        parser.error(f"no case is named {min(unknown)}; there are {', '.join(CASES)}")
    print("Medians and ranges. Default settings, except drain.settle: 0s and an open budget.")
    print("The control plane and Redis are real; kubelets and the platform are simulated, and answer at once.")
    measured, failed = [], []
    for name in asked.cases or CASES:
        before = psutil.cpu_times()
        try:
            with ExitStack() as stack:
                for figure in CASES[name](stack):
                    print(f"\n{figure}", flush=True)
                    measured.append(figure)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"  (other virtual machines took {_stolen_since(before):.0%} of the CPU)", flush=True)
    if failed:
        sys.exit(f"These cases failed, so no plot is drawn: {', '.join(failed)}")
    if asked.plot:
        figures.plot(measured, figures.KUBECTL, asked.plot)
    if asked.plot_rolls:
        figures.plot(measured, figures.BY_REQUEST, asked.plot_rolls, columns=2)


if __name__ == "__main__":
    main()
