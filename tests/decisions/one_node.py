"""One modelled Node, on which the decisions act as the controller and a worker would have them."""

from itertools import count

import msgspec

from nodemend._decisions import node_records, reconcile, resources
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.result import Context
from nodemend._decisions.runs import boots, progress, transitions
from nodemend._decisions.stages import remediate, table, verify
from nodemend._decisions.stages.verdicts import SendSignal
from nodemend._intake.events import parse_batch
from nodemend._records.intake import Command, HealthEvents, Request
from nodemend._records.objects import Node
from nodemend._text import rfc3339
from nodemend.config.settings import Settings
from nodemend.providers._installed import catalog
from tests.decisions.test_decisions import NOON
from tests.harness.engine import xid
from tests.harness.patches import merge

DAY = 86_400
GPU = "nvidia.com/gpu"
HEALTHY = {"isFatal": False, "isHealthy": True, "errorCode": [], "entitiesImpacted": []}


def entities(**values):
    return [{"entityType": kind, "entityValue": value} for kind, given in values.items() for value in given.split()]


class OneNode:
    def __init__(self, **settings):
        self.settings, self.now, self.serial = Settings(**settings), NOON, count(1)
        self.last_seen, self.events, self.boot, self.peak = {}, [], None, None
        metadata = {"name": "gpu-7", "uid": "uid", "creationTimestamp": rfc3339(NOON - 9 * DAY)}
        status = {"nodeInfo": {"bootID": "first"}, "allocatable": {GPU: "8"}, "capacity": {GPU: "8"}}
        self.node = msgspec.convert({"metadata": metadata, "status": status}, Node)
        self.condition("Ready", "True", age=DAY)

    @property
    def run(self):
        return node_records.read_run(self.node)

    @property
    def faults(self):
        return node_records.read_faults(self.node)

    @property
    def outcome(self):
        return node_records.read_memory(self.node).outcomes[-1]

    def patch(self, **body):
        fields = merge(msgspec.to_builtins(self.node), msgspec.to_builtins(body))
        fields["metadata"]["resourceVersion"] = str(next(self.serial))
        before, self.node = self.node, msgspec.convert(fields, Node)
        self.peak = resources.peak_after(before, self.node, self.peak, self.now)
        if before.boot_id != self.node.boot_id:
            self.boot = boots.observed(before, self.node, self.now)

    def condition(self, kind, status, age=0, **more):
        """Its times are `age` seconds ago; with None it has none."""
        times = (
            {} if age is None else dict.fromkeys(("lastTransitionTime", "lastHeartbeatTime"), rfc3339(self.now - age))
        )
        others = [one for one in self.node.status.conditions if one.type != kind]
        self.patch(status={"conditions": [*others, {"type": kind, "status": status, **times}], **more})

    def reboots(self, *, watched=True, behind=0):
        """`behind` is how far the node's clock is."""
        self.now += 60
        self.condition("Ready", "True", age=behind, nodeInfo={"bootID": f"boot-{next(self.serial)}"})
        if not watched:
            self.boot = None
        self.now += 10

    def reconcile(self, *inputs):
        """With room in the budget."""
        self.now += 1
        context = Context(
            self.settings, catalog({}), self.now, last_seen=self.last_seen, boot=self.boot, peak=self.peak
        )
        result = reconcile.reconcile("gpu-7", self.node, inputs, context)
        self.last_seen = result.last_seen
        transitions.give_place(result.patch)
        self.write(result.patch)
        return result

    def write(self, patch):
        self.events += patch.events
        if body := patch.body():
            self.patch(**body)

    def stamp(self):
        return {"id": f"input-{next(self.serial)}", "node": "gpu-7", "at": self.now + 1, "by": "ada"}

    def publish(self, ago=None, **fields):
        """Returns the event's effect."""
        if ago is not None:
            fields["generatedTimestamp"] = rfc3339(self.now - ago)
        events = parse_batch(xid("gpu-7", **fields))
        return self.reconcile(HealthEvents(events=events, **self.stamp())).health_events[0].effect

    def ask(self, action="reboot", batch="", **policy):
        request = Request(action=action, policy=policy, batch=batch, **self.stamp())
        self.reconcile(request)
        return request.id

    def command(self, verb, **fields):
        """Returns the refusal."""
        command = Command(verb=verb, **fields, **self.stamp())
        return self.reconcile(command).replies[command.id].refusal

    def worker(self, act):
        patch = NodePatch(self.node, self.now, boot=self.boot)
        boots.note(patch)
        found = act(patch)
        self.write(patch)
        return found

    def signals(self):
        def signal(patch):
            transitions.enter(patch, table.BY_NAME["remediate"])
            progress.apply(patch, SendSignal({"nodemend.io/reboot": "requested"}))

        self.worker(signal)

    def follows_the_platform(self):
        self.worker(lambda p: progress.apply(p, remediate.decide(p.node, p.run, remediate.AfterSignal(), p.now)))
        self.reconcile()

    def fails(self, code="DrainTimeout"):
        self.worker(lambda patch: transitions.fail(patch, code, "timed out"))

    def lacking(self):
        return self.worker(lambda patch: verify.shortcomings(patch.node, patch.run, patch.faults.values(), patch.now))

    def warnings(self):
        return [event.reason for event in self.events if event.warning]
