"""Promises 1 and 2: no signal to a node in use, and one signal for each step of a request."""

from collections import defaultdict
from fnmatch import fnmatchcase
from itertools import pairwise

from tests.harness.checker.facts import Broken
from tests.harness.checker.log import FAULTS, INTENT

POD_EXCUSES = {"DrainTimeout", "PodStuck", "KubeletUnreachable"}
VOLUME_EXCUSES = POD_EXCUSES | {"VolumeDetachTimeout"}


def in_use(log, _):
    for old, new, signal in log.signals():
        node, excuses = new.name, log.warnings[signal["runId"]]
        cordoned_since = max(
            (v.began for v in log.nodes[new.meta["uid"]] if not v.cordoned and v.ended < new.began), default=0
        )
        reads = [read for read in log.consistent_reads[node] if cordoned_since < read.began < new.began]
        if not (old.cordoned and new.cordoned):
            yield Broken(1, f"{node} was signalled while it was not cordoned", (old, new))
        if not reads:
            yield Broken(1, f"{node} was signalled with no consistent read of its pods since its cordon", (new,))
            continue
        present = [pod for pod in log.pods_on[node] if pod.came < reads[-1].began and pod.went > new.ended]
        for pod in present:
            stays = pod.stays or _skipped(pod, new.record()) or (new.out_of_service and pod.tolerates_the_taint)
            if not stays and not excuses & POD_EXCUSES:
                yield Broken(1, f"{node} was signalled with the pod {pod.name} on it, and no Warning", (pod.entry, new))
        kept = {log.claims.get(claim) for pod in present for claim in pod.claims}
        for volume in log.volumes_on[node]:
            attached = volume.came < reads[-1].began and volume.went > new.ended
            if attached and volume.name not in kept and not excuses & VOLUME_EXCUSES:
                yield Broken(
                    1, f"{node} was signalled with {volume.name} attached, and no Warning", (volume.entry, new)
                )


def _skipped(pod, run):
    """For selectors of the form key=value."""
    labels = {f"{key}={value}" for key, value in pod.entry.part("labels").items()} | {""}
    return any(
        fnmatchcase(pod.entry.namespace, one["namespace"]) and labels.issuperset(one["selector"].split(","))
        for one in run["policy"]["drain"].get("skip", [])
    )


def one_signal(log, _):
    """A request or a fault is served by one run, which signals once for each step, and never goes back a step."""
    served, ids = {}, {}
    for _old, new, signal in log.signals():
        run, uid = new.record(), new.meta["uid"]
        askers = {f"request {one}" for one in (signal["runId"], *run.get("requests", []))}
        if "person" not in run.get("demands", {}) and (uid, f"request {signal['runId']}") not in served:
            faults = [
                f for f in new.record(FAULTS).get("open", []) if f["action"] == signal["action"] and not f["dismissed"]
            ]
            fresh = {f"fault {fault['key']} of {fault['since']}" for fault in faults}
            unserved = {fault for fault in fresh if (uid, fault) not in served}
            askers |= unserved or fresh
        for asker in askers:
            last, served[uid, asker] = served.get((uid, asker)), new
            if last and (last.record()["id"] != signal["runId"] or last.step >= new.step):
                yield Broken(2, f"{new.name} was signalled twice for {asker}", (last, new))
        if (first := ids.setdefault((uid, signal["runId"], signal["id"]), new)).step != new.step:
            yield Broken(2, f"two steps of {new.name} had the signal id {signal['id']}", (first, new))


def one_call(log, facts):
    """Each call has an intent of its own. A second call follows a failure, or an intent that expired unanswered."""
    records, calls = defaultdict(list), defaultdict(list)  # by run
    for _old, new in log.writes():
        records[new.record().get("id")].append(new)
    for call in sorted([*facts.calls, *log.deletions()], key=lambda call: call.began):
        calls[call.run].append(call)
    for run, made in calls.items():
        intents = []
        for call in made:
            known = [write for write in records[run] if write.began < call.began]
            intents.append(next(filter(None, (write.record(INTENT) for write in reversed(known))), None))
            if intents[-1] is None or intents[-1] in intents[:-1] or "error" in intents[-1]:
                yield Broken(2, f"{call.node} was called with no intent of its own", (call,))
            step = known[-1].record().get("signal", {}).get("step") if known else None
            signals = [write.record().get("signal", {}) for write in known]
            if any(signal.get("sent") and signal.get("step") == step for signal in signals):
                yield Broken(2, f"{call.node} was called although an earlier call had returned", (call,))
        for intent, (earlier, later) in zip(intents, pairwise(made), strict=False):
            if intent and not earlier.failed and later.began < intent["expires"]:
                yield Broken(2, f"{later.node} was called twice before the intent expired", (earlier, later))
