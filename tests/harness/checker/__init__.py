"""Checks every promise but 8 against the logs of the API server and the far ends. It imports nothing from the engine.

The log has each write to a node, pod or volume by anyone, with the object that resulted. A write took effect at some
moment between its `began` and its `ended`; where that leaves the order open, the engine gets the benefit of the doubt.
"""

from tests.harness.checker import budget, fences, jobs, power, records, returns, signals, taints
from tests.harness.checker.facts import Broken, Call, Facts, PowerCall, PowerReport
from tests.harness.checker.log import ENGINE, RUN, Entry, Log

__all__ = ["ENGINE", "RUN", "Broken", "Call", "Facts", "PowerCall", "PowerReport", "check"]

_CHECKS = (
    *(signals.in_use, signals.one_signal, signals.one_call),
    *(budget.out_of_service, budget.parked),
    *(records.stages_end, records.own_changes, records.one_node, records.nothing_lost),
    *(power.calls, power.doubts, power.restart_pods, power.terminations),
    *(fences.taints, fences.deletions, fences.power_ons),
    *(returns.fresh_evidence, jobs.once, jobs.passes),
    taints.none_stranded,
)


def check(raw_entries, facts):
    log = Log([Entry(raw) for raw in raw_entries if _counts(raw)])
    return [broken for one in _CHECKS for broken in one(log, facts) if broken.promise not in facts.not_made]


def _counts(raw):
    """What succeeded, and a read that found that a node has no Lease."""
    code = raw.get("responseStatus", {}).get("code", 500)
    if "dryRun=" in raw["requestURI"]:
        return False
    return code < 300 or (code == 404 and raw["verb"] == "get" and "/kube-node-lease/" in raw["requestURI"])
