"""Maintenance windows, in wall-clock time."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, WithJsonSchema

from nodemend._text import suggestion
from nodemend.config import schema
from nodemend.config.fields import Many, Text
from nodemend.config.sections import Check, Section
from nodemend.config.time_zones import time_zone

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_SHORT = [day[:3] for day in _DAYS]
_RANGES = {"weekdays": "mon-fri", "weekday": "mon-fri", "weekends": "sat-sun", "weekend": "sat-sun"}
_TIME = re.compile(r"([0-9]{1,2})(?::([0-5][0-9])(?::00)?)? ?(am|pm)?")


def _day(text: str) -> int:
    typed = text.strip().lower().rstrip(".")
    for number, day in enumerate(_DAYS):
        if len(typed) >= 2 and day.startswith(typed):
            return number
    raise ValueError(f"{text!r} is not a day; {suggestion(typed, [*_DAYS, 'weekdays', 'weekends'])}")


def _days(texts: list[str]) -> list[str]:
    found = set()
    for text in texts:
        first, dash, last = _RANGES.get(text.strip().lower(), text).partition("-")
        start = _day(first)
        end = _day(last) if dash else start
        found |= {(start + step) % 7 for step in range((end - start) % 7 + 1)}
    if not found:
        raise ValueError("with no day the window never opens; leave `days` out to mean every day")
    return [_SHORT[number] for number in sorted(found)]


def _time(text: str) -> str:
    """A bare number is refused: it may be an hour, or what a YAML 1.1 tool made of an unquoted 17:00."""
    found = _TIME.fullmatch(text.strip().lower())
    if found and (found[2] or found[3]) and (not found[3] or 1 <= int(found[1]) <= 12):
        hour = int(found[1]) % 12 + 12 * (found[3] == "pm") if found[3] else int(found[1])
        if (clock := f"{hour:02}:{found[2] or '00'}") <= "24:00":
            return clock
    raise ValueError(f"{text!r} is not a time of day; write one such as 09:00, 17:30 or 5pm")


_Day = Annotated[Text, WithJsonSchema(schema.days(_DAYS, _RANGES))]
_Time = Annotated[Text, AfterValidator(_time), schema.TIME]


class Window(Section):
    days: Annotated[Many[_Day], AfterValidator(_days)] = Field(
        _SHORT,
        description="The days on which it opens: `Sat`, `saturday`, `mon-fri`, `weekdays`, `weekends`, or a list.",
        json_schema_extra={"minItems": 1},
    )
    start: _Time = Field(
        "00:00", description="When it opens: `17:00`, quoted or not, or `5pm`. A bare number is refused."
    )
    end: _Time = Field("24:00", description="When it closes. If that is before `start`, it closes on the next day.")
    timezone: Annotated[Text, AfterValidator(time_zone)] = Field(
        "UTC", description="An IANA name, such as `Europe/Berlin`. For `PST` or `UTC+2` the error suggests one."
    )

    def checks(self) -> list[Check]:
        return [self._opens]

    def _opens(self) -> Iterator[str]:
        if self.start == self.end or self.start == "24:00":
            yield f"from {self.start} to {self.end} it never opens; a whole day is 00:00 to 24:00"

    def opening(self, now: float) -> datetime:
        """When the present or next opening begins."""
        zone = ZoneInfo(self.timezone)
        today = datetime.fromtimestamp(now, zone).date()
        for day in (today + timedelta(offset) for offset in range(-1, 16)):
            closing_day = day + timedelta(self.end < self.start)
            begins, ends = _instant(day, self.start, zone, last=False), _instant(closing_day, self.end, zone, last=True)
            if _SHORT[day.weekday()] in self.days and max(begins, now) < ends:
                return datetime.fromtimestamp(begins, zone)
        raise AssertionError("a window opens within two weeks")


def _instant(day: date, clock: str, zone: ZoneInfo, *, last: bool) -> float:
    """Of a time that the clocks show twice, the first or the last. One that they skip is read as if they had not."""
    wall = datetime.combine(day, time(), zone) + timedelta(hours=int(clock[:2]), minutes=int(clock[3:]))
    return max(wall.timestamp(), wall.replace(fold=1).timestamp()) if last else wall.timestamp()


def next_opening(windows: list[Window], now: float) -> datetime | None:
    """None while a drain may start."""
    first = min((window.opening(now) for window in windows), key=datetime.timestamp, default=None)
    return first if first and first.timestamp() > now else None
