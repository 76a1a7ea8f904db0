"""The controller's part in a fence: which runs get one, and when the taint goes."""

from collections.abc import Iterable

from nodemend._decisions import out_of_service
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.result import Context
from nodemend._decisions.runs import fencing, requests, transitions
from nodemend._decisions.stages import table
from nodemend._decisions.stages.fence import NEVER_OFF, needless
from nodemend._records.fencing import Fence
from nodemend._records.ladder import LadderStep
from nodemend._values.abilities import Catalog
from nodemend._values.actions import UNDER_WAY
from nodemend._values.codes import Code, EventReason
from nodemend.config.windows import next_opening


def plan(patch: NodePatch, context: Context) -> None:
    """Until its first signal, a run's node can die or come back, and its fence follows that."""
    run = patch.run
    if run is None or run.signal or run.state not in UNDER_WAY or (run.fence and run.fence.ended):
        return
    if run.fence is None and (patch.node.ready != "Unknown" or run.stage == "remediate" or run.verification):
        return
    fence = run.fence or Fence()
    fence.providers = proving(run.steps, context.providers)
    if patch.fenced and not patch.fenced.powered_on:  # a second "off" would owe an "on", whether or not it is free
        fence.inherited, fence.lease = True, patch.fenced.lease
    can = not fence.sends_off or (fence.providers and (fence.asked_by or run.policy.fence.enabled))
    why_not = needless(patch.node, run) if can and table.signals(run.action) else "its policy has no fence"
    if why_not and run.stage == "fence":
        fencing.end(patch, "not_needed", why_not)
    elif why_not:
        if run.fence and run.fence.asked_by:
            text = f"{patch.node.name}: its {run.action} goes on without the fence, since {why_not}"
            patch.record_event(EventReason.FENCE_NOT_NEEDED, text)
        run.fence = None
    elif run.state == "queued":
        run.fence = fence
        closed = next_opening(context.settings.windows_of(run.pool), patch.now) is not None
        fence.outside_window = run.in_window and closed
    elif run.stage != "fence":
        run.fence = fence
        transitions.enter(patch, table.BY_NAME["fence"])


def rejoin(patch: NodePatch) -> None:
    """A request that was to follow an "off" joins the run after all, if that was not sent."""
    if (run := patch.run) and run.next and run.signal is None:
        following, run.next = run.next, None
        requests.submit(patch, following, {})


def proving(steps: Iterable[LadderStep], catalog: Catalog) -> list[str]:
    """The providers of these steps that can prove off."""
    named = dict.fromkeys(step.provider for step in steps if step.reaches_machine)
    return [name for name in named if name in catalog and "power_cycle" in catalog[name].methods]


def untaint(patch: NodePatch) -> None:
    """Once the kubelet reports again, in whatever state the run is, and also if there is none any more."""
    node, run, fenced = patch.node, patch.run, patch.fenced
    if fenced is None:
        return
    booted = node.booted_since(fenced.boot_id)
    if not booted and node.ready not in ("True", "False"):
        return
    out_of_service.lift(patch)
    if run is None:
        return
    run.untainted = patch.now
    if booted or not (node.ready == "True" or run.stage == "fence"):
        patch.record_event(EventReason.TAINT_LIFTED, f"{node.name}: its kubelet is back, so it is no longer fenced")
        return
    patch.record_event(Code.FENCE_DISPROVED, f"{node.name}: {NEVER_OFF}", warning=True, durable=True)
    if run.state == "running":
        fencing.fail(patch, Code.FENCE_DISPROVED, NEVER_OFF)
