"""Promise 12, for Jobs: each runs once for a run and step, and a node returns only on passes from its last boot."""

from collections import defaultdict

from tests.harness.checker.facts import Broken
from tests.harness.checker.log import ENGINE, RUN

JOB, NODE = "nodemend.io/job", "nodemend.io/node"


def once(log, _):
    first = {}
    for entry in log.entries:
        if (entry.user, entry.resource, entry.verb) == (ENGINE, "jobs", "create"):
            job = entry.request
            asked = _asked(job["metadata"], job["spec"]["template"]["spec"])
            if first.setdefault(asked, entry) is not entry and _counted_later(log, asked, entry.began):
                yield Broken(12, f"the Job {asked[2]} was run twice on {asked[0]}", (first[asked], entry))


def passes(log, _):
    ends = defaultdict(list)  # of pods, by what was asked of them
    for entry in log.entries:
        if entry.result.get("kind") == "Pod" and JOB in entry.part("labels"):
            ends[_asked(entry.meta, entry.result["spec"])].append(entry)
    for old, new in log.writes():
        run = old.record()
        if not (new.has_success_of(run) and run["action"] == "reboot"):
            continue
        step = str(run["signal"].get("step", 0) + 1) if run.get("signal") else "0"
        earlier = [version for version in log.nodes[new.meta["uid"]] if version.began < new.began]
        booted = max((version.began for version in earlier if version.boot_id != old.boot_id), default=0)
        for name in run["policy"]["verify"].get("jobs", []):
            seen = ends[new.name, run["id"], name, step]
            phases = {entry.result["status"].get("phase") for entry in seen if entry.began < new.began}
            if "Succeeded" not in phases or "Failed" in phases:
                yield Broken(12, f"{new.name} was returned although the Job {name} had not passed", (old, new))
            elif seen[0].ended < booted:
                yield Broken(12, f"{new.name} was returned on a pass of {name} from before its boot", (seen[0], new))


def _asked(metadata, pod):
    env = {variable["name"]: variable.get("value") for variable in pod["containers"][0]["env"]}
    return metadata["annotations"][NODE], metadata["labels"][RUN], metadata["labels"][JOB], env["NODEMEND_STEP"]


def _counted_later(log, asked, when):
    """A worker that was frozen before its request may still create a Job that has been deleted; that one is a stray."""
    node, run, name, step = asked
    for _old, new in log.writes():
        if new.name == node and new.began > when:
            ended = (job for job in new.record().get("jobs", []) if job["result"] in ("passed", "failed"))
            for job in ended:
                if (job["run"], job["name"], str(job["step"])) == (run, name, step):
                    return True
    return False
