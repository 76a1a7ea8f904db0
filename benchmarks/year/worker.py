"""A worker without its I/O: it shows each stage the modelled server, and the engine's decisions do the rest."""

from collections import defaultdict
from collections.abc import Callable

from benchmarks.year.server import Server
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import boots, deadlines, progress
from nodemend._decisions.runs.interruptions import interruption
from nodemend._decisions.stages import drain, jobs, remediate, restore, table, verify
from nodemend._decisions.stages.detach_volumes import Volumes
from nodemend._decisions.stages.verdicts import Wait
from nodemend._records.run import Boot
from nodemend._records.steps import StepCache
from nodemend._values.codes import Code
from nodemend.config.settings import Settings
from nodemend.tasks.remediate import labels_for


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._caches: dict[str, StepCache] = defaultdict(StepCache)  # by run
        self._observers: dict[str, Callable[[Server, NodePatch], object]] = {
            "drain": self._drain,
            "detach_volumes": lambda server, patch: Volumes(),
            "remediate": self._remediate,
            "verify": self._verify,
            "verify_jobs": self._jobs,
            "restore": lambda server, patch: restore.LastLook(_shortcomings(patch), None),
        }

    def work(self, server: Server, boot: Boot | None, now: float) -> float | None:
        """Take the node's run as far as it goes at this moment. Returns when to look again, if it waits."""
        while True:
            patch = NodePatch(server.node, now, boot=boot)
            boots.note(patch)
            run = patch.run
            if run is None or run.state != "running" or interruption(patch):
                return None
            stage = table.current(run)
            verdict = stage.decide(patch.node, run, self._observers[stage.name](server, patch), now)
            wait = verdict if isinstance(verdict, Wait) else None
            if wait and deadlines.overdue(run, now):
                deadlines.time_out(patch, wait)
                wait = None
            else:
                progress.apply(patch, verdict)
            if body := patch.body(by_worker=True):
                server.patch(body)
            if wait is None:
                continue
            if wait.recheck is None or (wait.code == Code.PODS_STOPPING and server.up):  # the pod's end wakes it
                return run.deadline
            return min(run.deadline, now + wait.recheck)

    def _pods(self, server: Server, patch: NodePatch) -> drain.Pods:
        return drain.classify(server.pods(), patch.node, patch.live, self._caches[patch.live.id], patch.now)

    def _drain(self, server: Server, patch: NodePatch) -> drain.Evictions:
        pods = self._pods(server, patch)
        if pods.evict:
            server.evict()
        return drain.Evictions(pods, {}, [], {})

    def _remediate(self, server: Server, patch: NodePatch) -> remediate.BeforeSignal | remediate.AfterSignal:
        run = patch.live
        if not run.before_signal:
            return remediate.AfterSignal()
        labels = labels_for(patch.node, run, (), patch.now)
        return remediate.BeforeSignal(Volumes(self._pods(server, patch)), table.finalizers_before(run), labels=labels)

    def _verify(self, server: Server, patch: NodePatch) -> verify.Health:
        lacking, cache = _shortcomings(patch), self._caches[patch.live.id]
        cache.healthy_since, cache.ready_transition = verify.streak(patch.node, lacking, cache, patch.now)
        return verify.Health(lacking, cache.healthy_since)

    def _jobs(self, server: Server, patch: NodePatch) -> jobs.Seen:
        node, run, settings = patch.node, patch.live, self._settings
        if jobs.outlived(node, run) or not (name := jobs.next_name(run)):
            return jobs.Seen()
        due = run.open_job or jobs.new_job(node, run, name, settings.job_namespace, settings.jobs[name])
        if due.object_name not in server.jobs:
            server.start_burn_in(due.object_name)
        return jobs.Seen(due, *server.jobs[due.object_name])


def _shortcomings(patch: NodePatch) -> list[str]:
    return verify.shortcomings(patch.node, patch.live, patch.faults.values(), patch.now)
