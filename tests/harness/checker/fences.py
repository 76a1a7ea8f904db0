"""Promise 11: no failover without proof. Where a BMC is a witness, its word counts, and not the run's record."""

from tests.harness.checker.facts import Broken
from tests.harness.checker.log import ENGINE

RACE = 0.05  # seconds before the engine's read of a Lease in which a renewal may have lost against it
AFTER_THE_TAINT = 4  # seconds, of about 5


def taints(log, facts):
    for old, new in log.writes():
        if new.out_of_service and not old.out_of_service and (lack := _lack_of_proof(log, facts, old, new)):
            yield Broken(11, f"{new.name} was tainted out-of-service although {lack}", (old, new))
        if old.out_of_service and not new.out_of_service and new.record() and not _is_back(log, old):
            yield Broken(11, f"the taint of {new.name} was lifted before it had booted", (old, new))
        if _restores(old, new):
            tainted = [one for one in log.nodes[new.meta["uid"]] if one.out_of_service and one.began < new.began]
            after = log.nodes[new.meta["uid"]]
            lifted = after[after.index(tainted[-1]) + 1] if tainted else None
            if lifted and lifted.user == ENGINE and new.ended - lifted.began < AFTER_THE_TAINT:
                yield Broken(11, f"{new.name} was uncordoned right after its taint was lifted", (lifted, new))


def deletions(log, _):
    for entry in log.entries:
        forced = entry.user == ENGINE and entry.resource == "pods" and entry.request.get("gracePeriodSeconds") == 0
        if not forced or log.of_a_restart_pod(entry):
            continue
        pod = log.pods.get(entry.request.get("preconditions", {}).get("uid"))
        earlier = [new for _, new in log.writes() if pod and new.name == pod.node and new.began < entry.ended]
        if not any(one.out_of_service and one.record().get("fence", {}).get("proved") for one in earlier):
            yield Broken(11, f"the pod {entry.name} was deleted without grace on a node that was not fenced", (entry,))


def power_ons(log, facts):
    for call in (call for call in facts.power_calls if call.what == "On"):
        versions = [one for each in log.nodes.values() for one in each if one.machine == call.machine]
        last = max((one for one in versions if one.ended < call.at), key=lambda one: one.ended, default=None)
        if last is None or not (last.out_of_service and last.record("nodemend.io/fenced")):
            continue
        since = last.record("nodemend.io/fenced")["at"]
        present = [pod for pod in log.pods_on[last.meta["name"]] if pod.came < since and pod.went > call.at]
        for pod in (pod for pod in present if not pod.tolerates_the_taint):
            yield Broken(11, f"{call.machine} was powered on before the pod {pod.name} was free", (pod.entry, call))
        kept = {log.claims.get(claim) for pod in present for claim in pod.claims}
        for volume in log.volumes_on[last.meta["name"]]:
            if volume.came < since and volume.went > call.at and volume.name not in kept:
                yield Broken(11, f"{call.machine} was powered on before {volume.name} was free", (volume.entry, call))


def _restores(old, new):
    """Stages that need no wait share one write, so the record before it may name an earlier one."""
    run = old.record()
    return not new.record() and (new.has_success_of(run) or run.get("stage") == "restore")


def _lack_of_proof(log, facts, old, new):
    run, machine = new.record(), new.machine
    if old.condition("Ready").get("status") != "Unknown":
        return "its Ready was not Unknown"
    if run.get("fence", {}).get("confirmedBy"):
        return None if "OffConfirmed" in log.warnings[run["id"]] else "no Event names the person who confirmed"
    if machine not in facts.power:
        sent = any(call["effect"] == "power_off" and call["result"] in ("open", "returned") for call in new.calls)
        return None if sent else "no power-off was sent"
    calls = [call for call in facts.power_calls if call.machine == machine and call.at < new.began]
    if not calls or calls[-1].what != "ForceOff":
        return "its last call was no power-off"
    reports = [one for one in facts.power_reports if one.machine == machine and calls[-1].at < one.at < new.began]
    if not reports or reports[-1].state != "Off":
        return "its BMC had not reported Off since the power-off"
    read = max((at for at in log.lease_reads[new.name] if at < new.began), default=0)
    earlier = [one for one in reports if one.at < read]  # a later one went to a worker that did not write this taint
    if not earlier or any(one.state != "Off" for one in reports[len(earlier) - 1 :]):
        return "its Lease was not read after the report"
    if any(earlier[-1].at < at < read - RACE for at in log.renewals[new.name]):
        return "its kubelet had renewed its Lease since the report"
    return None


def _is_back(log, version):
    versions = log.nodes[version.meta["uid"]]
    first = versions.index(version)
    while first and versions[first - 1].out_of_service:
        first -= 1
    if any(at > versions[first].began for at in log.renewals[version.meta["name"]]):
        return True
    return version.condition("Ready").get("status") != "Unknown" or version.boot_id != versions[first].boot_id
