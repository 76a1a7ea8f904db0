"""IANA time zones, and what people write in their place."""

import re
from functools import cache
from zoneinfo import available_timezones

from nodemend._text import suggestion

# Suggested, never assumed: an abbreviation can stand for several places, and names only half of their year.
_PLACES = {
    "PST PDT PT PACIFIC": "America/Los_Angeles",
    "MST MDT MT MOUNTAIN": "America/Denver",
    "CST": "America/Chicago or Asia/Shanghai",
    "CDT CT CENTRAL": "America/Chicago",
    "EST EDT ET EASTERN": "America/New_York",
    "AKST AKDT": "America/Anchorage",
    "AST": "America/Halifax or Asia/Riyadh",
    "ADT": "America/Halifax",
    "BRT": "America/Sao_Paulo",
    "BST": "Europe/London or Asia/Dhaka",
    "WEST": "Europe/Lisbon",
    "CEST MEZ MESZ": "Europe/Berlin",
    "EEST": "Europe/Helsinki",
    "MSK": "Europe/Moscow",
    "SAST": "Africa/Johannesburg",
    "IST": "Asia/Kolkata, Europe/Dublin or Asia/Jerusalem",
    "IDT": "Asia/Jerusalem",
    "GST": "Asia/Dubai",
    "SGT": "Asia/Singapore",
    "HKT": "Asia/Hong_Kong",
    "JST": "Asia/Tokyo",
    "KST": "Asia/Seoul",
    "AWST": "Australia/Perth",
    "ACST ACDT": "Australia/Adelaide",
    "AEST AEDT": "Australia/Sydney",
    "NZST NZDT": "Pacific/Auckland",
    "Z": "UTC",
}
PLACE_OF = {short: place for shorts, place in _PLACES.items() for short in shorts.split()}
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+])([0-9]{1,2})(?::?([0-9]{2}))?")


def time_zone(typed: str) -> str:
    if zone := _zones().get(typed.strip().lower().replace(" ", "_")):
        return zone
    raise ValueError(f"{typed!r} is not a time zone; {_hint(typed.strip())}")


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def _hint(typed: str) -> str:
    otherwise = "write one such as Europe/Berlin"
    if place := PLACE_OF.get(re.sub(r"( STANDARD| DAYLIGHT)? TIME$", "", typed.upper())):
        return f"did you mean {place}?"
    if offset := _OFFSET.fullmatch(typed.upper()):
        sign, hours, minutes = offset.groups()
        fixed = _zones().get(f"etc/gmt{'-' if sign == '+' else '+'}{int(hours)}")  # POSIX counts westward
        return f"{otherwise}, or {fixed} for that offset all year" if fixed and minutes in (None, "00") else otherwise
    ending = "/" + typed.lower().replace(" ", "_")
    if cities := [zone for lower, zone in _zones().items() if lower.endswith(ending)]:
        return f"did you mean {min(cities)}?"
    # A name that is one letter from another abbreviation is no nearer to it on the map.
    return suggestion(typed, [zone for zone in _zones().values() if "/" in zone or zone == "UTC"], otherwise)
