from datetime import datetime

import pytest

from nodemend.config.documents import parse_document
from nodemend.config.windows import Window, next_opening

WEEKEND = "{days: [Sat, sunday], start: 9:00, end: 17:00, timezone: europe/berlin}"
NIGHTS = "{days: fri-mon, start: 10pm, end: 6am, timezone: America/New_York}"
SMALL_HOURS = "{days: sun, start: 02:15, end: 02:45, timezone: Europe/Berlin}"


@pytest.mark.parametrize(
    ("window", "now", "opens"),
    [
        (WEEKEND, "2027-01-09T07:59Z", "2027-01-09T08:00Z"),
        (WEEKEND, "2027-01-09T08:00Z", None),
        (WEEKEND, "2027-01-10T16:00Z", "2027-01-16T08:00Z"),
        (WEEKEND, "2027-03-27T16:00Z", "2027-03-28T07:00Z"),  # the clocks go forward that night
        (NIGHTS, "2027-01-12T10:59Z", None),  # Monday's opening, on Tuesday morning
        (NIGHTS, "2027-01-12T11:00Z", "2027-01-16T03:00Z"),
        (SMALL_HOURS, "2027-03-28T00:00Z", "2027-03-28T01:15Z"),  # 02:15 does not exist
        (SMALL_HOURS, "2027-10-31T00:20Z", None),  # 02:20 comes twice
        (SMALL_HOURS, "2027-10-31T01:20Z", None),
        (SMALL_HOURS, "2027-10-31T01:45Z", "2027-11-07T01:15Z"),
        ("{days: mon}", "2027-01-11T23:59Z", None),
    ],
)
def test_when_a_window_opens(window, now, opens):
    found = next_opening([Window.model_validate(parse_document(window))], datetime.fromisoformat(now).timestamp())

    assert (found and found.timestamp()) == (opens and datetime.fromisoformat(opens).timestamp())


def test_of_several_windows_the_earliest_counts():
    windows = [Window(days=["sun"]), Window(days=["tue"])]

    assert next_opening(windows, datetime.fromisoformat("2027-01-11T12:00Z").timestamp()).day == 12


@pytest.mark.parametrize(
    ("typed", "days"), [("Weekdays", "mon tue wed thu fri"), ("weekends", "sat sun"), ("weekend, we", "wed sat sun")]
)
def test_weekdays_and_weekends(typed, days):
    assert Window(days=typed).days == days.split()
