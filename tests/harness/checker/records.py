"""Promises 4 to 7: stages end, only our own changes are undone, a run has one Node, and nothing is lost."""

import json
from collections import defaultdict
from itertools import pairwise

from tests.harness.checker.facts import Broken
from tests.harness.checker.log import ENGINE, MEMORY, NEVER, RUN
from tests.harness.checker.power import owes_on

FINALIZERS = {"nodemend.io/drain-protection", "nodemend.io/volume-protection", "nodemend.io/remediation"}
OPT_OUTS = "nodemend.io/opt-outs"
OVERDUE_SECONDS = 30


def stages_end(log, facts):
    for _, new in log.writes():
        run, ours = new.record(), FINALIZERS & set(new.part("finalizers"))
        if run.get("state") == "running" and not run.get("deadline"):
            yield Broken(4, f"{new.name} has a stage without a deadline", (new,))
        if ours and run.get("state") != "running" and not new.record(MEMORY).get("protected") and new.verb == "patch":
            yield Broken(4, f"{new.name} has {min(ours)} with no running run and no protection", (new,))
    for uid, versions in log.nodes.items():
        run = versions[-1].record()
        late = run.get("state") == "running" and facts.now > run.get("deadline", NEVER) + OVERDUE_SECONDS
        no_deadline = run.get("fence", {}).get("held") or (
            late and run["stage"] == "remediate" and owes_on(versions[-1])
        )
        if late and uid not in log.node_gone and not no_deadline:
            yield Broken(4, f"{versions[-1].name} is still in {run['stage']}, long past its deadline", (versions[-1],))


def own_changes(log, facts):
    for versions in log.nodes.values():
        authors = {}  # who last put each thing on the Node
        for old, new in pairwise([None, *versions]):
            before, after = _things(old), _things(new)
            for thing in before.keys() if new.user == ENGINE and new.verb == "patch" else ():
                came_with_run = thing == ("cordon",) and RUN in authors[thing].request.get("metadata", {}).get(
                    "annotations", {}
                )
                theirs = authors[thing].user != ENGINE and not came_with_run and not _ours(thing, old, new, facts)
                if theirs and before[thing] != after.get(thing):
                    yield Broken(5, f"the engine undid the {' '.join(thing)} of {new.name}", (authors[thing], new))
            authors |= {thing: new for thing, value in after.items() if before.get(thing) != value}


def _things(version):
    if version is None:
        return {}
    found = {(kind[:-1], key): value for kind in ("labels", "annotations") for key, value in version.part(kind).items()}
    found |= {("finalizer", name): True for name in version.part("finalizers")}
    found |= {("taint", taint["key"], taint["effect"]): taint for taint in version.result["spec"].get("taints", [])}
    return found | ({("cordon",): True} if version.cordoned else {})


def _ours(thing, old, new, facts):
    """Things of ours that someone else may have written: our records, the platform's answers, an adopted taint."""
    kind, key = (*thing, "")[:2]
    if kind == "taint":
        return key in facts.gate_taints or key == "nodemend.io/pending"
    if kind == "annotation":
        answers = [
            one for version in (old, new) for one in version.record().get("label", {}).get("annotations", {}).values()
        ]
        return (
            key in answers
            or key in old.record(OPT_OUTS) | new.record(OPT_OUTS)
            or (key.startswith("nodemend.io/") and key != "nodemend.io/hold")
        )
    return key in FINALIZERS or key in ("nodemend.io/state", "nodemend.io/stage")


def one_node(log, _):
    homes = {}
    for _old, new in log.writes():
        if run := new.record():
            first = homes.setdefault(run.get("id"), new)
            if run.get("nodeUid") != new.meta["uid"] or first.meta["uid"] != new.meta["uid"]:
                yield Broken(6, f"run {run.get('id')} was written to a Node that is not its own", (first, new))
    by_name = defaultdict(list)
    for versions in log.nodes.values():
        by_name[versions[0].meta["name"]].append(versions)
    for entry in log.entries:
        if entry.user == ENGINE and entry.resource == "pods" and _evicts(log, entry):
            pod = log.pods.get(entry.request.get("deleteOptions", entry.request).get("preconditions", {}).get("uid"))
            hosts = [versions for versions in by_name[pod.node] if versions[0].began < pod.came] if pod else []
            host = max(hosts, key=lambda versions: versions[0].began, default=[])
            if not any(v.record().get("state") == "running" and v.began < entry.ended for v in host):
                yield Broken(6, f"the pod {entry.name} was evicted from a Node that had no run", (entry,))


def _evicts(log, entry):
    """Unlike the writes of the pod by which the provider `node` restarts a host."""
    if entry.verb == "create":
        return entry.subresource == "eviction"
    return entry.verb == "delete" and not log.of_a_restart_pod(entry)


def nothing_lost(log, facts):
    recorded = set()
    for _, new in log.writes():
        run = new.record()
        recorded |= {*new.record(MEMORY).get("applied", {}), run.get("id"), *run.get("requests", [])}
    for request, node in facts.accepted.items():
        if facts.now and request not in recorded and request not in facts.answered:
            yield Broken(7, f"request {request} for {node} was accepted, but neither reached its Node nor was declined")
    for old, new in log.writes():
        run, known = old.record(), json.dumps([new.record(), new.record(MEMORY).get("outcomes")])
        if (
            run.get("nodeUid") == old.meta["uid"]
            and f'"{run.get("id")}"' not in known
            and MEMORY in new.part("annotations")
        ):
            yield Broken(7, f"run {run['id']} left {new.name} without an outcome", (old, new))
