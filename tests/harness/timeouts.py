"""The API server logs a write as 504 when its client has given up, and may still carry it out."""

from collections import defaultdict

from tests.harness.checker import RUN
from tests.harness.patches import merge

_DELETED = {"metadata": {"deletionGracePeriodSeconds": 0}}


def resolved(entries):
    """The audit log, in which each such write that the next one shows to have had its effect reads as a success."""
    by_object = defaultdict(list)
    for entry in entries if any(_code(entry) == 504 for entry in entries) else ():
        target = entry.get("objectRef", {})
        if entry["verb"] in ("create", "patch", "update", "delete") and target.get("subresource") in (None, "status"):
            by_object[target.get("resource"), target.get("namespace"), target.get("name")].append(entry)
    for writes in by_object.values():
        before = None
        for place, entry in enumerate(writes):
            after = next((one for one in writes[place + 1 :] if _code(one) < 300 or _code(one) == 404), None)
            if _code(entry) == 504 and before and after and _shows_effect(entry, before, after):
                patch = entry["requestObject"] if entry["verb"] == "patch" else _DELETED
                entry.update(responseStatus={"code": 200}, responseObject=merge(before, patch))
            before = entry.get("responseObject") if _code(entry) < 300 else before
    return entries


def _shows_effect(entry, before, after):
    if entry["objectRef"]["resource"] != "nodes":
        return _code(after) == 404
    if entry["user"].get("username") != "nodemend" or _code(after) == 404:
        return False
    if after["user"] == entry["user"]:  # the engine's writes name the version that they change
        return after["requestObject"]["metadata"]["resourceVersion"] != before["metadata"]["resourceVersion"]
    return _run(after["responseObject"]) != _run(before)


def _code(entry):
    return entry.get("responseStatus", {}).get("code", 500)


def _run(node):
    return node["metadata"].get("annotations", {}).get(RUN)
