"""The API server's audit log, as the histories of nodes, pods and volumes."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from urllib.parse import unquote

from tests.harness.checker.facts import Call

ENGINE = "nodemend"
RUN, FAULTS, MEMORY = "nodemend.io/run", "nodemend.io/faults", "nodemend.io/memory"
INTENT = "nodemend.io/intent"
SKIP_LABELS = ("nodemend.io/drain", "cluster.x-k8s.io/drain")
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
NEVER = math.inf


class Entry:
    def __init__(self, raw):
        target = raw.get("objectRef", {})
        self.verb, self.uri, self.user = raw["verb"], unquote(raw["requestURI"]), raw["user"].get("username")
        self.resource, self.subresource = target.get("resource"), target.get("subresource")
        self.name, self.namespace = target.get("name"), target.get("namespace")
        self.began = datetime.fromisoformat(raw["requestReceivedTimestamp"]).timestamp()
        self.ended = datetime.fromisoformat(raw["stageTimestamp"]).timestamp()
        self.request, self.result = raw.get("requestObject") or {}, raw.get("responseObject") or {}
        self.meta, self._records = self.result.get("metadata", {}), {}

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
    def out_of_service(self):
        return any(taint["key"] == OUT_OF_SERVICE for taint in self.result["spec"].get("taints", []))

    @property
    def machine(self):
        """A Node's, by the name that its BMC has for it."""
        return self.meta["name"].partition(".")[0]

    @property
    def boot_id(self):
        return self.result["status"].get("nodeInfo", {}).get("bootID")

    @property
    def ready(self):
        return self.condition("Ready").get("status") == "True"

    @property
    def step(self):
        """Of its run's last signal."""
        return self.record().get("signal", {}).get("step", 0)

    @property
    def calls(self):
        """What its run's last signal has recorded of calls to a provider that reaches the machine."""
        return self.record().get("signal", {}).get("calls", [])

    def condition(self, kind):
        return next((one for one in self.result["status"].get("conditions", []) if one["type"] == kind), {})

    def part(self, name):
        return self.meta.get(name) or {}

    def record(self, key=RUN):
        if key not in self._records:
            self._records[key] = self._parse(key)
        return self._records[key]

    def has_success_of(self, run):
        """Whether this version of a Node remembers that the run succeeded."""
        outcomes = self.record(MEMORY).get("outcomes", [])
        return any((one["id"], one["code"]) == (run.get("id"), "RemediationSucceeded") for one in outcomes)

    def _parse(self, key):
        try:
            found = json.loads(self.part("annotations").get(key, "{}"))
        except ValueError:
            return {}
        return found if isinstance(found, dict) else {}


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

    @property
    def tolerates_the_taint(self):
        return any(one.get("key") in (None, OUT_OF_SERVICE) for one in self.entry.result["spec"].get("tolerations", []))


class Log:
    def __init__(self, entries):
        self.entries = sorted(entries, key=lambda entry: entry.began)
        self.nodes = defaultdict(list)  # UID -> its versions, in order
        self.node_gone, self.pods, self.volumes, self.claims = {}, {}, {}, {}
        self.warnings, self.consistent_reads = defaultdict(set), defaultdict(list)
        self.restart_pods, self._named = [], {}
        self.renewals, self.lease_reads = defaultdict(list), defaultdict(list)  # by node name: when
        for entry in self.entries:
            if entry.namespace == "kube-node-lease":
                self._node_lease(entry)
            elif entry.verb in ("create", "update", "patch", "delete"):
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

    def of_a_restart_pod(self, entry):
        return any((one.namespace, one.meta["name"]) == (entry.namespace, entry.name) for one in self.restart_pods)

    def present(self, when):
        """The versions of each Node that existed then."""
        return [
            versions
            for uid, versions in self.nodes.items()
            if versions[0].began <= when < self.node_gone.get(uid, NEVER)
        ]

    def signals(self):
        """A new annotation, or the label alone, since that is all that some platforms read."""
        for old, new in self.writes():
            run = new.record()
            contract = run.get("label", {})
            key, label = contract.get("annotations", {}).get("signal"), contract.get(run.get("action"), {}).get("key")
            said, says = ({**version.record(key), "deadline": None} for version in (old, new))  # `extend` moves that
            annotated = key in new.part("annotations") and (key not in old.part("annotations") or said != says)
            if annotated or (label in new.part("labels") and label not in old.part("labels")):
                signal = {"runId": run["id"], "action": run["action"], "step": new.step}
                yield old, new, signal | {"id": says.get("runId")}

    def deletions(self):
        """The calls of the provider `delete`, whose far end is the API server."""
        for old, new in self.writes():
            if new.verb == "delete":
                yield Call(new.name, old.record().get("id"), new.began)

    def _node_lease(self, entry):
        if entry.verb in ("create", "update", "patch"):
            self.renewals[entry.meta.get("name")].append(entry.ended)
        elif entry.user == ENGINE:
            self.lease_reads[entry.name].append(entry.began)

    def _nodes(self, entry):
        if entry.result.get("kind") == "Node":
            self.nodes[entry.meta["uid"]].append(entry)
        if entry.removed:
            self.node_gone[entry.meta.get("uid") or entry.result["details"]["uid"]] = entry.began

    def _pods(self, entry):
        if entry.result.get("kind") == "Pod":
            if entry.user == ENGINE and entry.verb == "create":
                self.restart_pods.append(entry)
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
