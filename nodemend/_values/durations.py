"""Durations as operators write them: `90s`, `1h30m`, `2d`."""

import re
from datetime import timedelta
from functools import lru_cache

_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *(ms|[dhms]) *")
_LONGEST = 365 * 86_400
LONGEST_PAST = 10 * _LONGEST  # of the history


def parse_duration(value: object, *, longest: float = _LONGEST) -> float:
    """Seconds. A bare number is refused: 30 could as well mean minutes."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif (text := str(value).strip().lower()) == "0":
        seconds = 0
    elif text and not _PART.sub("", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text)) / 1000
    else:
        raise ValueError(f"{value!r} is not a duration; write a number with a unit, such as 90s, 5m, 1h30m or 2d")
    if not 0 <= seconds <= longest:
        raise ValueError(f"{value!r} is out of range; a duration is between 0s and {format_duration(longest)}")
    return round(seconds, 3)


@lru_cache(256)  # every write of a run spells out its policy
def format_duration(seconds: float) -> str:
    rest, text = round(max(seconds, 0) * 1000), ""
    for unit, size in _UNITS.items():
        number, rest = divmod(rest, size)
        text += f"{number}{unit}" if number else ""
    return text or "0s"
