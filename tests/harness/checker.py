"""Checks promises 1 to 7, and 12, against the API server's audit log. It imports nothing from the engine.

The log has each write to a node, pod or volume by anyone, with the object that resulted. A write took effect at some
moment between its `began` and its `ended`; where that leaves the order open, the engine gets the benefit of the doubt.
"""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from itertools import pairwise
from urllib.parse import unquote

ENGINE = "nodemend"
RUN, FAULTS, MEMORY = "nodemend.io/run", "nodemend.io/faults", "nodemend.io/memory"
INTENT = "nodemend.io/intent"
FINALIZERS = {"nodemend.io/drain-protection", "nodemend.io/volume-protection", "nodemend.io/remediation"}
POD_EXCUSES = {"DrainTimeout", "PodStuck", "KubeletUnreachable"}
VOLUME_EXCUSES = POD_EXCUSES | {"VolumeDetachTimeout"}
OPT_OUTS = "nodemend.io/opt-outs"
SKIP_LABELS = ("nodemend.io/drain", "cluster.x-k8s.io/drain")
OVERDUE_SECONDS = 30
NEVER = math.inf


@dataclass(frozen=True)
class Broken:
    promise: int
    what: str
    writes: tuple = ()

    def __str__(self):
        return "\n    ".join([f"promise {self.promise}: {self.what}", *map(str, self.writes)])


@dataclass
class Call:
    """A provider's call, as its far end saw it."""

    node: str
    run: str
    began: float
    failed: bool = False

    def __str__(self):
        return f"{self.began:.3f} a call for {self.node}, run {self.run}"


@dataclass
class Facts:
    """What the log cannot show."""

    budgets: list = field(default_factory=list)  # (since when, limits such as 3 or "10%"), oldest first
    accepted: dict = field(default_factory=dict)  # request id -> node name
    answered: set = field(default_factory=set)  # the ids of those that the engine declined, or Redis lost in time
    gate_taints: set = field(default_factory=set)
    now: float = 0  # 0 if the engine is not running, and so cannot end a stage
    calls: list = field(default_factory=list)  # apart from deletions of Nodes, which are in the log
    released: list = field(default_factory=list)  # (node name, when a person asked)
    not_made: tuple = ()  # the promises that a release which took part did not make yet


class Entry:
    def __init__(self, raw):
        target = raw.get("objectRef", {})
        self.verb, self.uri, self.user = raw["verb"], unquote(raw["requestURI"]), raw["user"].get("username")
        self.resource, self.subresource = target.get("resource"), target.get("subresource")
        self.name, self.namespace = target.get("name"), target.get("namespace")
        self.began = datetime.fromisoformat(raw["requestReceivedTimestamp"]).timestamp()
        self.ended = datetime.fromisoformat(raw["stageTimestamp"]).timestamp()
        self.request, self.result = raw.get("requestObject") or {}, raw.get("responseObject") or {}
        self.meta = self.result.get("metadata", {})

    def __str__(self):
        return f"{self.began:.3f} {self.user} {self.verb} {self.uri} {json.dumps(self.request)[:300]}"

    @property
    def removed(self):
        """Whether the object was gone after this write."""
        if self.verb == "delete" and self.result.get("kind") == "Status":
            return True
        if self.resource == "pods":
            return self.verb == "delete" and not self.meta.get("deletionGracePeriodSeconds")
        return not self.meta.get("finalizers") and (self.verb == "delete" or "deletionTimestamp" in self.meta)

    @property
    def cordoned(self):
        return self.result["spec"].get("unschedulable", False)

    @property
    def boot_id(self):
        return self.result["status"].get("nodeInfo", {}).get("bootID")

    @property
    def ready(self):
        return self.condition("Ready").get("status") == "True"

    def condition(self, kind):
        return next((one for one in self.result["status"].get("conditions", []) if one["type"] == kind), {})

    def part(self, name):
        return self.meta.get(name) or {}

    def record(self, key=RUN):
        try:
            found = json.loads(self.part("annotations").get(key, "{}"))
        except ValueError:
            return {}
        return found if isinstance(found, dict) else {}


def check(raw_entries, facts):
    log = _Log([Entry(raw) for raw in raw_entries if raw.get("responseStatus", {}).get("code", 500) < 300])
    checks = (_in_use, _one_signal, _one_call, _budget, _stages_end, _own_changes, _one_node, _nothing_lost, _returns)
    return [broken for one in checks for broken in one(log, facts) if broken.promise not in facts.not_made]


@dataclass
class _Stay:
    """A pod's or a volume's time on a node."""

    name: str
    node: str = ""
    came: float = NEVER
    went: float = NEVER
    stays: bool = False
    claims: tuple = ()
    entry: Entry = None


class _Log:
    def __init__(self, entries):
        self.entries = sorted(entries, key=lambda entry: entry.began)
        self.nodes = defaultdict(list)  # UID -> its versions, in order
        self.node_gone, self.pods, self.volumes, self.claims = {}, {}, {}, {}
        self.warnings, self.consistent_reads = defaultdict(set), defaultdict(list)
        self._named = {}
        for entry in self.entries:
            if entry.verb in ("create", "update", "patch", "delete"):
                getattr(self, f"_{entry.resource}", lambda _: None)(entry)
            elif (
                entry.user == ENGINE
                and "fieldSelector=spec.nodeName=" in entry.uri
                and "resourceVersion" not in entry.uri
            ):
                self.consistent_reads[entry.uri.partition("spec.nodeName=")[2].partition("&")[0]].append(entry)
        for versions in self.nodes.values():  # the write that removes a Node shows the version before it
            versions.sort(key=lambda entry: (int(entry.meta["resourceVersion"]), entry.removed, entry.ended))
        self.pods_on, self.volumes_on = defaultdict(list), defaultdict(list)
        for stays, index in ((self.pods, self.pods_on), (self.volumes, self.volumes_on)):
            for stay in stays.values():
                index[stay.node].append(stay)

    def writes(self):
        """Each of the engine's writes to a Node, with the version before it."""
        for versions in self.nodes.values():
            yield from ((old, new) for old, new in pairwise(versions) if new.user == ENGINE)

    def signals(self):
        """A new annotation, or the label alone, since that is all that some platforms read."""
        for old, new in self.writes():
            run = new.record()
            contract = run.get("label", {})
            key, label = contract.get("annotations", {}).get("signal"), contract.get(run.get("action"), {}).get("key")
            said, says = ({**version.record(key), "deadline": None} for version in (old, new))  # `extend` moves that
            annotated = key in new.part("annotations") and (key not in old.part("annotations") or said != says)
            if annotated or (label in new.part("labels") and label not in old.part("labels")):
                yield (
                    old,
                    new,
                    {"runId": run["id"], "action": run["action"], "step": run.get("signal", {}).get("step", 0)},
                )

    def deletions(self):
        """The calls of the provider `delete`, whose far end is the API server."""
        for old, new in self.writes():
            if new.verb == "delete":
                yield Call(new.name, old.record().get("id"), new.began)

    def _nodes(self, entry):
        if entry.result.get("kind") == "Node":
            self.nodes[entry.meta["uid"]].append(entry)
        if entry.removed:
            self.node_gone[entry.meta.get("uid") or entry.result["details"]["uid"]] = entry.began

    def _pods(self, entry):
        if entry.result.get("kind") == "Pod":
            name = f"{entry.namespace}/{entry.meta['name']}"
            pod = self._named[name] = self.pods.setdefault(entry.meta["uid"], _Stay(name, entry=entry))
            spec, owners = entry.result["spec"], entry.meta.get("ownerReferences", [])
            pod.stays = "DaemonSet" in [o["kind"] for o in owners] or "kubernetes.io/config.mirror" in entry.part(
                "annotations"
            )
            pod.stays |= any(entry.part("labels").get(key) == "skip" for key in SKIP_LABELS)
            claims = (volume.get("persistentVolumeClaim", {}).get("claimName") for volume in spec.get("volumes", []))
            pod.claims = tuple(f"{entry.namespace}/{claim}" for claim in claims)
            if spec.get("nodeName"):
                pod.node, pod.came = spec["nodeName"], min(pod.came, entry.ended)
            finished = entry.result["status"].get("phase") in ("Succeeded", "Failed")
            if entry.removed or (finished and "deletionTimestamp" not in entry.meta):
                pod.went = min(pod.went, entry.began)
        elif pod := self._named.get(f"{entry.namespace}/{entry.name}"):
            if entry.subresource == "binding":
                pod.node, pod.came = entry.request["target"]["name"], entry.ended
            elif entry.subresource == "eviction" and pod.entry.result["spec"].get("terminationGracePeriodSeconds") == 0:
                pod.went = min(pod.went, entry.began)

    def _volumeattachments(self, entry):
        uid = entry.meta.get("uid") or entry.result.get("details", {}).get("uid")
        if entry.verb == "create":
            spec = entry.result["spec"]
            self.volumes[uid] = _Stay(
                spec["source"]["persistentVolumeName"], spec["nodeName"], entry.ended, entry=entry
            )
        elif entry.removed and uid in self.volumes:
            self.volumes[uid].went = entry.began

    def _persistentvolumeclaims(self, entry):
        if volume := entry.result.get("spec", {}).get("volumeName"):
            self.claims[f"{entry.namespace}/{entry.meta['name']}"] = volume

    def _events(self, entry):
        if entry.user == ENGINE and entry.request.get("type") == "Warning":
            self.warnings[entry.request["metadata"]["labels"][RUN]].add(entry.request["reason"])


def _in_use(log, _):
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
            if not pod.stays and not _skipped(pod, new.record()) and not excuses & POD_EXCUSES:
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


def _one_signal(log, _):
    served = {}
    for _old, new, signal in log.signals():
        run = new.record()
        askers = {f"request {one}" for one in (signal["runId"], *run.get("requests", []))}
        if "person" not in run.get("demands", {}):
            faults = [
                f for f in new.record(FAULTS).get("open", []) if f["action"] == signal["action"] and not f["dismissed"]
            ]
            fresh = {f"fault {fault['key']} of {fault['since']}" for fault in faults}
            unserved = {fault for fault in fresh if (new.meta["uid"], fault) not in served}
            askers |= unserved or fresh
        if signal["step"]:
            askers = {f"step {signal['step'] + 1} of run {signal['runId']}"}
        for asker in askers:
            if (first := served.setdefault((new.meta["uid"], asker), new)) is not new:
                yield Broken(2, f"{new.name} was signalled twice for {asker}", (first, new))


def _one_call(log, facts):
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


def _times_out(log, uid, facts):
    """A node is out from the engine's write that starts its run, until the engine ends or parks that.

    If the run vanishes instead, the node stays out until it is back in service or replaced, or a person releases it.
    """
    start, until, taken = None, NEVER, False
    for old, new in pairwise(log.nodes[uid]):
        was, run = old.record().get("state"), new.record()
        ended = new.user == ENGINE and was and run.get("state") in (None, "parked")
        if start and (ended or (not run and new.ready and not new.cordoned) or new.began >= until):
            yield start, min(new.began, until)
            start, until, taken = None, NEVER, False
        elif start and was and not run:
            until, taken = _released(new.name, new.began, facts), True
        if new.user == ENGINE and was in (None, "queued", "parked") and run.get("state") in ("running", "held"):
            start, until = start or new, NEVER
        if start and run.get("signal"):
            taken = run["action"] == "reboot" or (taken and run["signal"]["whileDeleting"])
    if start and taken and uid in log.node_gone:
        heirs = [versions[0].began for versions in log.nodes.values() if int(versions[0].ended) >= start.began - 0.01]
        own = log.nodes[uid][0].began
        yield start, max(log.node_gone[uid], min([_released(start.name, start.began, facts), *(set(heirs) - {own})]))
    elif start:
        yield start, min(until, log.node_gone.get(uid, NEVER))


def _released(node, since, facts):
    return min((when for name, when in facts.released if name == node and when >= since), default=NEVER)


def _budget(log, facts):
    spans = [span for uid in log.nodes for span in _times_out(log, uid, facts)]
    for start, _ in spans:
        out = [other for other, until in spans if other.ended <= start.ended < until]
        nodes = sum(
            versions[0].began <= start.ended < log.node_gone.get(uid, NEVER) for uid, versions in log.nodes.items()
        )
        limits = [limits for since, limits in facts.budgets if since <= start.began][-1:]
        allowed = [
            math.ceil(float(n[:-1]) * nodes / 100) if str(n).endswith("%") else int(n) for one in limits for n in one
        ]
        if allowed and len(out) > min(allowed):
            yield Broken(3, f"{len(out)} nodes were out at once, and the budget is {min(allowed)}", tuple(out))


def _stages_end(log, facts):
    for _, new in log.writes():
        run, ours = new.record(), FINALIZERS & set(new.part("finalizers"))
        if run.get("state") == "running" and not run.get("deadline"):
            yield Broken(4, f"{new.name} has a stage without a deadline", (new,))
        if ours and run.get("state") != "running" and not new.record(MEMORY).get("protected") and new.verb == "patch":
            yield Broken(4, f"{new.name} has {min(ours)} with no running run and no protection", (new,))
    for uid, versions in log.nodes.items():
        run = versions[-1].record()
        late = run.get("state") == "running" and facts.now > run.get("deadline", NEVER) + OVERDUE_SECONDS
        if late and uid not in log.node_gone:
            yield Broken(4, f"{versions[-1].name} is still in {run['stage']}, long past its deadline", (versions[-1],))


def _own_changes(log, facts):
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
        return key in facts.gate_taints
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


def _one_node(log, _):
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
        if entry.user == ENGINE and entry.resource == "pods" and entry.verb in ("create", "delete"):
            pod = log.pods.get(entry.request.get("deleteOptions", entry.request).get("preconditions", {}).get("uid"))
            hosts = [versions for versions in by_name[pod.node] if versions[0].began < pod.came] if pod else []
            host = max(hosts, key=lambda versions: versions[0].began, default=[])
            if not any(v.record().get("state") == "running" and v.began < entry.ended for v in host):
                yield Broken(6, f"the pod {entry.name} was evicted from a Node that had no run", (entry,))


def _nothing_lost(log, facts):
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


def _returns(log, _):
    """What the Node showed when the engine called a reboot a success must be from after its last boot."""
    for versions in log.nodes.values():
        for place, (old, new) in enumerate(pairwise(versions), 1):
            run, outcomes = old.record(), new.record(MEMORY).get("outcomes", [])
            succeeded = any((one["id"], one["code"]) == (run.get("id"), "RemediationSucceeded") for one in outcomes)
            if new.user == ENGINE and succeeded and run.get("action") == "reboot" and run.get("signal"):
                for what in _old_evidence(run, versions[:place], new):
                    yield Broken(12, f"{new.name} was returned although {what}", (old, new))


def _old_evidence(run, earlier, returned):
    last, policy = earlier[-1], run["policy"]["verify"]
    if last.boot_id in (None, "", run["signal"]["bootId"]) or not last.ready:
        yield "it had not booted and become Ready"
        return
    before_boot = next((version for version in reversed(earlier) if version.boot_id != last.boot_id), None)
    before_run = next((version for version in reversed(earlier) if not version.record()), None)
    if any(taint["key"].endswith("/out-of-service") for taint in last.result["spec"].get("taints", [])):
        yield "it is tainted as out of service"
    if before_run and policy.get("same_resources", True) and not policy["allocatable"]:
        had, has = (version.result["status"].get("allocatable", {}) for version in (before_run, last))
        for name in (name for name in had if "/" in name and had[name].isdigit()):
            if has.get(name, "0").isdigit() and int(has.get(name, 0)) < int(had[name]):
                yield f"it offers {has.get(name, 0)} of its {had[name]} {name}"
    if before_boot:
        yield from _old_reports(run, before_boot, earlier[earlier.index(before_boot) + 1 :], returned)


def _old_reports(run, before_boot, since_boot, returned):
    for wanted in (one for gate in run["gates"].values() for one in gate if one.get("fresh", True)):
        if all(version.condition(wanted["type"]) == before_boot.condition(wanted["type"]) for version in since_boot):
            yield f"{wanted['type']} had not been reported since its boot"
    known = {(fault["key"], fault["since"]) for fault in before_boot.record(FAULTS).get("open", [])}
    for old, new in pairwise([*since_boot, returned]):
        moved_on = old.record().get("stage") != new.record().get("stage")
        kept = {fault["key"] for fault in new.record(FAULTS).get("open", [])}
        for fault in old.record(FAULTS).get("open", []):
            if moved_on and fault["key"] not in kept and (fault["key"], fault["since"]) not in known:
                yield f"the fault {fault['what']} from after its boot was erased"
