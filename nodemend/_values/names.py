"""Kubernetes' rules for node names, label keys and label values."""

import re
import unicodedata
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*")
_NAME = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_NAME_RULE = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


def _is_subdomain(text: str) -> bool:
    return len(text) <= 253 and bool(_SUBDOMAIN.fullmatch(text))


def node_name(text: str) -> str:
    if not _is_subdomain(text):
        raise ValueError(
            f"{text[:80]!r} is not a node name; use up to 253 lower-case letters, digits, '-' and '.', such as gpu-7"
        )
    return text


def host_name(text: str) -> str:
    """A host as Prometheus or a Node's status may spell it, in the one form in which nodemend compares them.

    That is without scheme, port and final dot, and in lower case. An IPv6 address has dashes for its colons, so that
    every host passes for a node name.
    """
    host = text.strip()
    with suppress(ValueError):
        return ip_address(host).exploded.replace(":", "-")
    host = urlsplit(host if "://" in host else f"//{host}").hostname or ""
    with suppress(ValueError):
        return ip_address(host).exploded.replace(":", "-")
    return node_name(host.removesuffix("."))


def namespace_name(text: str) -> str:
    if len(text) > 63 or not re.fullmatch(_DNS_LABEL, text):
        raise ValueError(f"{text[:80]!r} is not a namespace; use up to 63 lower-case letters, digits and '-'")
    return text


def label_key(text: str) -> str:
    prefix, slash, name = text.rpartition("/")
    if not _NAME.fullmatch(name) or (slash and not _is_subdomain(prefix)):
        raise ValueError(f"{text[:80]!r} is not a label key; use an optional prefix (example.com/), then {_NAME_RULE}")
    return text


def label_value(text: str) -> str:
    if text and not _NAME.fullmatch(text):
        raise ValueError(f"{text[:80]!r} is not a label value; use {_NAME_RULE}")
    return text


def label_template(text: str) -> str:
    """A label value in which {reason} stands for a run's reason."""
    label_value(text.replace("{reason}", "reason"))
    return text


def label_match(text: str) -> str:
    """`key=value`, or `key` for any value."""
    key, equals, value = text.partition("=")
    return label_key(key.strip()) + equals + label_value(value.strip())


def rule_name(text: str) -> str:
    """Short enough for the annotation nodemend.io/gate-<name>."""
    if not _NAME.fullmatch(text) or len(text) > 58:
        raise ValueError(f"{text[:80]!r} is not a name; use {_NAME_RULE.replace('63', '58')}")
    return text


def as_label_value(text: str) -> str:
    """The nearest valid label value to any text. It is never empty, which a platform could read as unset."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", plain).strip("-_.")[:63].rstrip("-_.") or "unspecified"
