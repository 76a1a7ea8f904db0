"""How soon a fence begins while the engine is busy."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.figures import Figure
from benchmarks.rig import Rig, node_writes
from nodemend._records.keys import STAGE_LABEL
from nodemend._sandbox.rack import Rack

_STORM, _PODS, _ROUNDS = 200, 5, 5
_RULE = {
    "name": "dead",
    "condition": {"type": "Ready", "status": "Unknown"},
    "action": "reboot",
    "policy": {"remediate": {"provider": "bmc"}},
}


def fence_in_a_storm(stack: ExitStack) -> Iterator[Figure]:
    rig = Rig(stack)
    rack = Rack(rig.sandbox)
    stack.enter_context(rack.bmcs)
    stack.enter_context(rig.engine(providers={"bmc": rack.provider}, rules=[_RULE]))
    rounds = {"alone": [_round(rig, rack, 0) for _ in range(_ROUNDS)]}
    rounds[f"amid {_STORM} reboots"] = [_round(rig, rack, _STORM) for _ in range(_ROUNDS)]
    titles = ("From Ready=Unknown until a fence has its place", "From its place until the BMC has the power-off")
    for index, title in enumerate(titles):
        yield Figure(title, "s", {label: [one[index] for one in taken] for label, taken in rounds.items()})


def _round(rig: Rig, rack: Rack, number: int) -> tuple[float, float]:
    """The node dies when a tenth of the storm has been cordoned, so the workers' backlog is at its longest."""
    storm, [dead] = rig.add_nodes(number, _PODS), rig.add_nodes(1, 1)
    rig.sandbox.wire(rack, dead)
    boots = {name: rig.nodes[name].boot_id for name in (*storm, dead)}
    with rig.audit() as requests:
        if storm:
            rig.client.submit_batch(storm, "reboot")
            rig.await_nodes(storm[: number // 10], lambda node: node.cordoned or node.boot_id != boots[node.name])
        died = time.time()
        rig.sandbox.machines.kill_kubelet(dead)
        rig.await_nodes(list(boots), lambda node: node.boot_id != boots[node.name] and not node.cordoned)
    placed = node_writes([one for one in requests if one.name == dead], f'"{STAGE_LABEL}": "fence"')[
        -1
    ]  # not a conflict
    off = next(reset.at for reset in rack.bmcs.resets if reset.machine == dead)
    rig.remove_nodes(list(boots))
    return placed - died, off - placed
