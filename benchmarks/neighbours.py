"""What noisy monitors, controllers and webhooks cost the nodes that they have nothing to do with."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from benchmarks.contenders import by_engine
from benchmarks.figures import Figure
from benchmarks.publishers import cordons_during
from benchmarks.races import fault, post_events, time_reboot
from benchmarks.rig import NAMESPACE, Rig
from nodemend._kube.api import ApiError
from nodemend._kube.cluster import NODES
from nodemend._records.intake import OPEN_FAULTS
from nodemend._store import intake
from tests.harness.webhooks import hanging_webhook

_BUDGETS = f"/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets"
_BATCH = 5000  # events
_HANG_SECONDS, _SLOW_NODES = 20, 20
_LOOP_SECONDS = 5

# Given the rig and a size, it sets the scene and returns the flood.
Scene = Callable[[Rig, int], Callable[[], object]]


def _flood(what: str, unit: str, size: int, scene: Scene) -> Iterator[Figure]:
    cordons, peaks = {}, {}
    for number in (size, 10 * size):
        with ExitStack() as stack:
            rig, name = Rig(stack), f"{unit}: {number:,}"
            stack.enter_context(rig.engine())
            flood = rig.pool.submit(scene(rig, number))
            cordons[name], peaks[name] = cordons_during(rig, flood), rig.megabytes()[:1]
            flood.result()
    yield Figure(f"Under {what}, another node's fault until it is cordoned", "ms", cordons)
    yield Figure("Meanwhile, the controller's peak memory", "MB", peaks)


def _publish(rig: Rig, bodies: list[bytes]) -> None:
    """Until the controller has acted on all of them."""
    for body in bodies:
        while (status := post_events(rig, body)) != 202:
            if status not in (429, 503):
                raise RuntimeError(f"the flood was answered with {status}")
            time.sleep(0.1)
    while rig.redis.xlen(intake.stream(1)):
        time.sleep(0.05)


def many_faults(_: ExitStack) -> Iterator[Figure]:
    def scene(rig: Rig, nodes: int) -> Callable[[], object]:
        names = rig.add_nodes(nodes, 0, platform_acts_in=None)
        codes = {"errorCode": [str(code) for code in range(OPEN_FAULTS)]}
        batches = ([fault(name) | codes for name in names[start : start + 16]] * 100 for start in range(0, nodes, 16))
        return partial(_publish, rig, [json.dumps(batch).encode() for batch in batches])

    yield from _flood(f"100 events of {OPEN_FAULTS} faults for each node", "nodes", 16, scene)


def unknown_names(_: ExitStack) -> Iterator[Figure]:
    def scene(rig: Rig, names: int) -> Callable[[], object]:
        events = [fault(f"ghost-{number}") | {"isHealthy": True, "isFatal": False} for number in range(names)]
        bodies = [json.dumps(events[start : start + _BATCH]).encode() for start in range(0, names, _BATCH)]
        return partial(_publish, rig, bodies * 3)

    yield from _flood("healthy events for unknown nodes, sent three times", "names", 5000, scene)


def busy_budget(_: ExitStack) -> Iterator[Figure]:
    def scene(rig: Rig, drains: int) -> Callable[[], object]:
        other, *blocked = rig.add_nodes(1 + drains, 1)
        for name in (other, *blocked):
            rig.objects.add_budget(NAMESPACE, name, name, 1)
        for run in [rig.client.submit(name, "drain") for name in blocked]:
            next(seen for seen in run.watch(60) if seen.code == "DrainBlocked")
        path = f"{_BUDGETS}/{other}"

        def flood() -> None:
            for number in range(8 * drains):
                rig.objects.patch(path, {"spec": {"minAvailable": number % 2}})
                time.sleep(0.05)  # for the disruption controller to write its status

        return flood

    yield from _flood("8 changes of an unrelated PDB for each blocked drain", "drains", 5, scene)


def lifted_cordons(_: ExitStack) -> Iterator[Figure]:
    def scene(rig: Rig, nodes: int) -> Callable[[], object]:
        names = rig.add_nodes(nodes, 0, platform_acts_in=None)
        for run in [rig.client.submit(name, "reboot") for name in names]:
            next(seen for seen in run.watch(60) if seen.code == "AwaitingPlatform")

        def flood() -> None:
            end = time.monotonic() + _LOOP_SECONDS
            while time.monotonic() < end:
                for name in (name for name in names if rig.nodes[name].cordoned):
                    with suppress(ApiError):
                        rig.api.request("PATCH", f"{NODES}/{name}", {"spec": {"unschedulable": None}})
                time.sleep(0.005)

        return flood

    yield from _flood("a controller that lifts every cordon at once", "nodes", 1, scene)


def slow_webhook(_: ExitStack) -> Iterator[Figure]:
    """Draining the other nodes takes the CPU for a moment, hang or no hang, so the baseline drains as many."""
    samples = {}
    for resource in ("pods/eviction", "nodes"):
        with ExitStack() as stack:
            rig = Rig(stack)
            stack.enter_context(rig.engine())
            quick, slow = rig.add_nodes(_SLOW_NODES, 2), rig.add_nodes(_SLOW_NODES, 2)
            is_slow = partial(_starts_with, slow[0].rpartition("-")[0])
            asked = stack.enter_context(hanging_webhook(rig.sandbox, [resource], _HANG_SECONDS, is_slow))
            while not asked:  # the API server takes a moment to begin calling it
                _reboots_beside(rig, [], 0)
            samples[f"{resource}: none hangs"] = _reboots_beside(rig, quick, _LOOP_SECONDS)
            samples[f"{resource}: all hang"] = _reboots_beside(rig, slow, 1.5 * _HANG_SECONDS)
    case = f"Another node's reboot, beside {_SLOW_NODES} drains on which a webhook hangs for {_HANG_SECONDS} s"
    yield Figure(case, "s", samples)


def _reboots_beside(rig: Rig, draining: list[str], seconds: float) -> list[float]:
    end = time.monotonic() + seconds
    times: list[float] = []

    def reboot(names: Sequence[str]) -> float:
        if draining and not times:
            rig.client.submit_batch(draining, "drain")
        return by_engine(rig, names)

    while not times or time.monotonic() < end:
        times.append(time_reboot(rig, reboot, 1, 2))
    return times


def _starts_with(prefix: str, name: str) -> bool:
    return name.startswith(prefix)
