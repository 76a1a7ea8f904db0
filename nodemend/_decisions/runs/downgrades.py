"""Until its signal, a run does only as much as someone or something still asks for."""

from nodemend._decisions import scope
from nodemend._decisions.faults.conditions import stands
from nodemend._decisions.node_patch import Change
from nodemend._decisions.runs import requests, transitions
from nodemend._decisions.scope import Exclusion
from nodemend._records.intake import UNDER_WAY
from nodemend._records.run import Demand, Fault, strength
from nodemend.config.settings import Settings

_RECOVERED = Exclusion("Recovered", "its faults cleared")
_UNPROTECTED = Exclusion("Unprotected", "the Node is no longer protected")


def cause(change: Change, ignore_labels: list[str]) -> Exclusion | None:
    """Why the run's action is no longer asked for."""
    run = change.run
    if run is None or run.signal or run.state not in (*UNDER_WAY, "held"):
        return None
    ignored = scope.ignored(change.node, ignore_labels) if run.state != "held" else None
    if run.deletion:
        return ignored or (None if change.memory.protected else _UNPROTECTED)
    strongest = _strongest(change, ignored=ignored is not None)
    return None if strongest and strength(strongest.wants) >= strength(run.action) else ignored or _RECOVERED


def revoke(change: Change, settings: Settings, lapse: Exclusion = _RECOVERED) -> None:
    """`lapse` says why less is asked for, where the Node does not."""
    run = change.run
    if run is None or not (why := cause(change, [*settings.ignore_labels, *run.ignore_labels])):
        return
    why, ignored = lapse if why is _RECOVERED else why, why.code == "Ignored"
    left = None if run.deletion else _strongest(change, ignored=ignored)
    if ignored:
        change.faults = {}
        run.demands.pop("binding", None)
    if left is None:
        transitions.finish(change, requests.final_state(run), why.code, f"{run.action} ended, since {why.why}")
        return
    was = run.action
    if isinstance(left, Fault):
        rule = settings.rule(left.rule)
        run.policy, run.reason, run.by = settings.overridden(rule.overrides if rule else {}), left.what, left.asker
    else:
        run.policy, run.reason, run.by = left.policy or run.policy, left.reason, left.by
    run.action = left.wants
    run.in_window = run.in_window and run.automatic
    change.notify("ActionLowered", f"{change.node.name}: {run.action} instead of {was}, since {why.why}", cause=was)
    if run.state != "held":
        transitions.queue(change, run)


def _strongest(change: Change, *, ignored: bool) -> Demand | Fault | None:
    demands = [demand for kind, demand in change.live.demands.items() if not (ignored and kind == "binding")]
    unserved = [fault for fault in change.faults.values() if not (ignored or fault.dismissed or fault.rebooted)]
    standing: list[Demand | Fault] = [*demands, *(fault for fault in unserved if stands(fault, change.node))]
    return max(standing, key=lambda one: strength(one.wants), default=None)
