"""Kubernetes resource quantities (`8`, `500m`, `1.5Ti`), and limits that are a count or a percentage."""

import math
import re
from decimal import Decimal

_QUANTITY = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)(?:([KMGTPE]i)|([numkMGTPE])|[eE]([-+]?[0-9]{1,2}))?")
_POWERS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_LIMIT = re.compile(r"[0-9]{1,9}|([0-9]{1,3}(?:\.[0-9]{1,6})?) ?%")


def parse_quantity(text: str) -> Decimal:
    found = _QUANTITY.fullmatch(text)
    if not found:
        raise ValueError(f"{text!r} is not a quantity; write one such as 8, 500m or 64Gi")
    number, binary, decimal, exponent = found.groups()
    if binary:
        return Decimal(number) * Decimal(1024) ** ("KMGTPE".index(binary[0]) + 1)
    return Decimal(number).scaleb(_POWERS[decimal] if decimal else int(exponent or 0))


def quantity(text: str) -> str:
    parse_quantity(text)
    return text


def limit(text: str) -> str:
    found = _LIMIT.fullmatch(text)
    if not found or Decimal(found[1] or 0) > 100:
        raise ValueError(f"{text!r} is not a limit; write a count of 0 or more, or a percentage from 0% to 100%")
    return text.replace(" ", "")


def nodes_allowed(text: str, managed: int) -> int:
    """A percentage rounds up, so that 10% of three nodes is one and not none."""
    return math.ceil(Decimal(text[:-1]) * managed / 100) if text.endswith("%") else int(text)
