"""Stored times, which a clock that was fast may have written."""

END_OF_TIME = 1e11  # no stored time is later
_TOLERANCE = 5  # seconds by which two processes may disagree


def in_future(moment: float, now: float) -> bool:
    """For the time of something that has already happened."""
    return moment > now + _TOLERANCE


def past(moment: float, now: float) -> float:
    """0 for a time that cannot be right, so that it makes nothing look old."""
    return 0 if in_future(moment, now) else moment
