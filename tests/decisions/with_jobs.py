"""The modelled Node, with a worker that runs Jobs on it."""

import msgspec

from nodemend._decisions.runs import progress, transitions
from nodemend._decisions.stages import jobs, restore, table, verify
from nodemend._records.job_objects import Job, JobPod
from nodemend._text import rfc3339
from tests.decisions.one_node import OneNode
from tests.harness.jobs import job

TWO_STEPS = {"steps": [{"provider": "label"}] * 2}
JOBS = {"logs": job(), "needed": job(required=True), "burn-in": job()}


def pod(phase, state=None, metadata=None, **status):
    containers = [{"name": "main", "state": state}] if state else []
    fields = {"metadata": metadata or {}, "status": {"phase": phase, "containerStatuses": containers, **status}}
    return msgspec.convert(fields, JobPod)


def exited(code, **more):
    return pod("Failed" if code else "Succeeded", {"terminated": {"exitCode": code, "reason": "Error", **more}})


class NodeWithJobs(OneNode):
    def __init__(self, **settings):
        super().__init__(jobs=JOBS, **settings)
        self._job = None

    def enters(self, stage):
        self.worker(lambda patch: transitions.enter(patch, table.BY_NAME[stage]))

    def _decides(self, seen):
        def step(patch):
            verdict = table.current(patch.live).decide(patch.node, patch.live, seen(patch), patch.now)
            progress.apply(patch, verdict)
            return verdict

        return self.worker(step)

    def creates_its_job(self):
        name = jobs.next_name(self.run)
        due = jobs.new_job(self.node, self.run, name, "jobs", self.settings.jobs[name])
        annotations = {"nodemend.io/boot-id": self.node.boot_id}
        self._job = {"metadata": {"uid": due.object_name, "annotations": annotations}}
        self._job["metadata"]["creationTimestamp"] = rfc3339(self.now)
        self._decides(lambda _: jobs.Seen(due, msgspec.convert(self._job, Job)))

    def sees(self, its_pod, condition=None, **more):
        """`condition` is the Job's, as a type and a reason."""
        conditions = [{"type": condition[0], "status": "True", "reason": condition[1]}] if condition else []
        found = msgspec.convert(self._job | {"status": {"conditions": conditions}}, Job)
        return self._decides(lambda patch: jobs.Seen(patch.live.open_job, found, its_pod, **more))

    def runs_its_job(self, code):
        self.creates_its_job()
        self.sees(exited(code))

    def is_checked(self):
        """One step of `verify`, or of `restore`."""
        lacking = self.lacking()
        if self.run.stage == "restore":
            return self._decides(lambda _: restore.LastLook(lacking, None))
        return self._decides(lambda _: verify.Health(lacking, None if lacking else self.now))

    def is_rebooted(self):
        self.signals()
        self.reboots()
        self.follows_the_platform()
        self.is_checked()
