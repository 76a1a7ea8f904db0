"""Until its signal, a run does only as much as someone or something still asks for."""

from nodemend._decisions import scope
from nodemend._decisions.faults.conditions import stands
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import requests, transitions
from nodemend._decisions.scope import Exclusion
from nodemend._records.intake import UNDER_WAY
from nodemend._records.run import Demand, Fault, strength
from nodemend.config.settings import Settings

_RECOVERED = Exclusion("Recovered", "its faults cleared")
_UNPROTECTED = Exclusion("Unprotected", "the Node is no longer protected")


def cause(patch: NodePatch, ignore_labels: list[str]) -> Exclusion | None:
    """Why the run's action is no longer asked for."""
    run = patch.run
    if run is None or run.signal or run.state not in (*UNDER_WAY, "held"):
        return None
    ignored = scope.ignored(patch.node, ignore_labels) if run.state != "held" else None
    if run.deletion:
        return ignored or (None if patch.memory.protected else _UNPROTECTED)
    strongest = _strongest(patch, ignored=ignored is not None)
    return None if strongest and strength(strongest.wants) >= strength(run.action) else ignored or _RECOVERED


def revoke(patch: NodePatch, settings: Settings, lapse: Exclusion = _RECOVERED) -> None:
    """`lapse` says why less is asked for, where the Node does not."""
    run = patch.run
    if run is None or not (why := cause(patch, [*settings.ignore_labels, *run.ignore_labels])):
        return
    why, ignored = lapse if why is _RECOVERED else why, why.code == "Ignored"
    left = None if run.deletion else _strongest(patch, ignored=ignored)
    if ignored:
        patch.faults = {}
        run.demands.pop("binding", None)
    if left is None:
        transitions.finish(patch, requests.final_state(run), why.code, f"{run.action} ended, since {why.why}")
        return
    was = run.action
    if isinstance(left, Fault):
        rule = settings.rule(left.rule)
        run.policy, run.reason, run.by = settings.overridden(rule.overrides if rule else {}), left.what, left.asker
    else:
        run.policy, run.reason, run.by = left.policy or run.policy, left.reason, left.by
    run.action = left.wants
    run.in_window = run.in_window and run.automatic
    patch.record_event("ActionLowered", f"{patch.node.name}: {run.action} instead of {was}, since {why.why}", cause=was)
    if run.state != "held":
        transitions.queue(patch, run)


def _strongest(patch: NodePatch, *, ignored: bool) -> Demand | Fault | None:
    demands = [demand for kind, demand in patch.live.demands.items() if not (ignored and kind == "binding")]
    unserved = [fault for fault in patch.faults.values() if not (ignored or fault.dismissed or fault.rebooted)]
    standing: list[Demand | Fault] = [*demands, *(fault for fault in unserved if stands(fault, patch.node))]
    return max(standing, key=lambda one: strength(one.wants), default=None)
