"""Hypothesis drives the decisions as a state machine: people, detectors and the platform act in any order."""

import json
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import count
from unittest import mock

import msgspec
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec.structs import replace

from nodemend import HealthEvent
from nodemend._decisions import node_records, reconcile, scope
from nodemend._decisions.admission.fleet_state import FleetState
from nodemend._decisions.result import Context
from nodemend._decisions.runs import deadlines, deletions, progress, transitions
from nodemend._decisions.runs.interruptions import interruption
from nodemend._decisions.stages import table
from nodemend._decisions.stages.table import FINALIZERS
from nodemend._decisions.stages.verdicts import Wait
from nodemend._kube.api import ApiError
from nodemend._records import keys
from nodemend._records.intake import Command, HealthEvents, Request
from nodemend._records.objects import Node, Pod
from nodemend._records.steps import StepCache
from nodemend._store import shared_clock
from nodemend._text import rfc3339
from nodemend._values.actions import ACTIONS
from nodemend.config.settings import Settings
from nodemend.providers._installed import catalog
from nodemend.tasks import chain  # noqa: F401 - registers each stage in OBSERVERS
from nodemend.tasks.provider_calls import Caller
from nodemend.tasks.runtime import Runtime
from nodemend.tasks.stage import OBSERVERS
from nodemend.tasks.step import Step
from nodemend.workers.controller.budget import BudgetLedger
from nodemend.workers.controller.cache import Cache
from nodemend.workers.controller.ledger_writer import LedgerWriter
from tests.harness.patches import merge

NOON = datetime(2027, 1, 4, 12, tzinfo=UTC).timestamp()
EVICTORS = ThreadPoolExecutor(1)
NAMES = ("a", "b", "c")
SIGNAL, IGNORE, GATE = "nodemend.io/signal", "example.com/ignore", "example.com/gate"
SIGNAL_LABELS = {"nodemend.io/reboot", "nodemend.io/terminate"}
FINALIZERS = set(FINALIZERS)
OPT_OUTS = ("karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled")
CONFIGURED = {
    "ignore_labels": [IGNORE],
    "protect_selector": "protected",
    "drain": {"settle": "0s"},
    "repeats": {"limit": 1},
    "rules": [
        {
            "name": "dead",
            "condition": {"type": "Ready", "status": ["False", "Unknown"], "for": "5m"},
            "action": "reboot",
        },
        {"name": "hung", "condition": {"type": "Hung"}, "action": "reboot"},
        {"name": "retired", "condition": {"type": "Retired"}, "action": "terminate", "planned": True},
        {"name": "waits", "event": {"checkName": "waits"}, "action": "reboot", "wait_for_recovery": True},
        {"name": "binds", "event": {"checkName": "binds"}, "action": "reboot", "cancel_on_recovery": False},
        {"name": "drains", "event": {"checkName": "drains"}, "action": "drain"},
        {"name": "ends", "event": {"checkName": "ends"}, "action": "terminate"},
    ],
    "gates": [
        {
            "name": "gpu",
            "conditions": [{"type": "Hung", "status": "False"}],
            "taint": {"key": GATE},
            "mode": "continuous",
        }
    ],
}
POLICIES = [
    {},
    {"drain": {"timeout": "1m", "on_timeout": "force"}},
    {"drain": {"timeout": "1m", "on_timeout": "continue"}, "volumes": {"on_timeout": "continue"}},
    {"remediate": {"provider": "delete"}, "verify": {"stable_for": "1m"}},
]
VANISHINGS = [
    *("the Node is deleted", "the Node registers anew"),
    *("its record is removed", "all records are removed", "another Node's record replaces it"),
]
names = st.sampled_from(("a", "a", *NAMES))  # most of the trouble meets on one node


def signalled_run(node):
    return json.loads(node.annotations.get(SIGNAL, "{}")).get("runId")


def at_least(action, wanted):
    return ACTIONS.index(action) >= ACTIONS.index(wanted)


class World:
    """The model: nodes and pods as plain values. A pod is evicted at once unless it is `guarded`."""

    def __init__(self):
        self.nodes, self.bound, self.serial, self.now = {}, defaultdict(list), count(1), NOON
        self.calls = Counter()  # by run
        self.history = []  # what a watch would show

    def clock(self):
        return self.now

    def node(self, name):
        return self.nodes.get(name)

    def patch(self, name, patch):
        if name in self.nodes:
            self.put(merge(msgspec.to_builtins(self.nodes[name]), msgspec.to_builtins(patch)))

    def put(self, fields):
        node = msgspec.convert(merge(fields, {"metadata": {"resourceVersion": str(next(self.serial))}}), Node)
        last, self.nodes[node.name] = self.nodes.get(node.name), node
        if node.deleting and not node.metadata.finalizers:
            del self.nodes[node.name]
            self.history.append(
                (replace(last, metadata=replace(last.metadata, resource_version=str(node.version))), True)
            )
        else:
            self.history.append((node, False))

    def delete_node(self, name, uid=None):
        """With a UID, it is the provider's call."""
        if uid:
            self.calls[node_records.read_run(self.nodes[name]).id] += 1
        if not self.nodes[name].deleting:
            self.patch(name, {"metadata": {"deletionTimestamp": rfc3339(self.now)}})

    def pods(self, name, consistent=False):
        return list(self.bound[name])

    def evict(self, pod):
        if "guarded" in pod.labels:
            raise RefusalError
        self.delete_pod(pod)

    def delete_pod(self, pod):
        self.bound[pod.spec.node_name].remove(pod)

    def mark_disrupted(self, *_):
        pass

    def write(self, *_):
        """An Event on a pod."""

    @property
    def api(self):
        return self

    def budgets(self, namespace):
        return []

    def volumes(self, pod):
        return []


class ConfigMap:
    ledger = None

    def read(self):
        return self.ledger

    def write(self, ledger):
        self.ledger = ledger


class CallLog(dict):
    lease = 1

    def result(self, intent_id):
        return self.get(intent_id)

    def note(self, intent_id, result):
        self[intent_id] = result


class RefusalError(ApiError):
    def __init__(self):
        self.status, self.answer, self.causes = 403, "guarded", []


class Fleet(RuleBasedStateMachine):
    """Each rule is one thing that people, detectors or the platform do. After it the engine takes some turns.

    The engine's writes go through `write`, which checks what only shows between two versions of a Node.
    """

    def __init__(self):
        super().__init__()
        self.world, self.stored = World(), ConfigMap()
        self.taken = {}  # by UID: the name of each node that is owed its place, and since when it has had that
        self.sent, self.accepted = [], {}
        self.last_seen, self.matching_since, self.caches = defaultdict(dict), defaultdict(dict), defaultdict(StepCache)
        self.attached = defaultdict(list)
        self.signalled, call_log = Counter(), CallLog()
        self.callers = defaultdict(lambda: Caller(call_log))
        self.their_cordons, self.ever_theirs, self.reported = set(), set(), defaultdict(set)  # by UID

    @initialize(
        budget=st.integers(1, 2), completion=st.sampled_from(["boot_id", "label_removed"]), protect=st.booleans()
    )
    def begin(self, budget, completion, protect):
        limits = {"max_concurrent": budget, "max_unhealthy": 2}
        self.budget, self.protect = budget, protect
        self.settings = Settings.model_validate(CONFIGURED | {"budget": limits, "label": {"completion": completion}})
        for name in NAMES:
            self.create(name)
        mock.patch.object(shared_clock, "now", self.world.clock).start()
        self.elect()
        self.control()

    def elect(self):
        """The real cache and budget, on what the last leader wrote."""
        self.cache, self.writer = Cache(self.settings), LedgerWriter(self.stored, lambda: None, dry_run=False)
        self.places = BudgetLedger(self.writer, self.cache, self.settings, f"leader-{next(self.world.serial)}")
        self.writer.load()
        self.world.history.clear()
        self.cache.replace_all(list(self.world.nodes.values()), next(self.world.serial))
        for uid, place in self.places.unaccounted().items():
            self.places.node_deleted(uid, deletions.missed(place, None, self.world.now).place)

    @property
    def ledger(self):
        return self.writer.ledger

    def watch(self):
        while self.world.history:
            self.cache.update(*self.world.history.pop(0))
        for old, new in self.cache.take_changes():
            self.places.node_changed(old, new)
            if new is None and old.error is None:
                place = self.ledger.places.get(old.node.uid)
                settled = deletions.seen(old.node, old.run, place, (), self.world.now, in_doubt=False)
                self.places.node_deleted(old.node.uid, settled.place)
        for uid, place in self.places.unaccounted().items():
            self.places.node_deleted(uid, deletions.missed(place, None, self.world.now).place)

    def create(self, name):
        labels = {"theirs": "yes"} | ({"protected": ""} if self.protect else {})
        metadata = {"name": name, "uid": f"uid-{next(self.world.serial)}", "creationTimestamp": rfc3339(self.world.now)}
        conditions = [{"type": "Ready", "status": "True"}, {"type": "Hung", "status": "False"}]
        self.world.put(
            {
                "metadata": metadata | {"labels": labels, "annotations": {"theirs": "yes"}},
                "spec": {"taints": [{"key": "theirs", "effect": "NoSchedule"}]},
                "status": {"conditions": conditions, "nodeInfo": {"bootID": "first"}},
            }
        )

    def runs(self):
        return {name: run for name, node in self.world.nodes.items() if (run := node_records.read_run(node))}

    # The engine

    def plan(self, name, inputs=()):
        known = {"last_seen": self.last_seen[name], "matching_since": self.matching_since[name]}
        known["boot"] = getattr(self.cache.entries.get(name), "boot", None)
        result = reconcile.reconcile(
            name, self.world.node(name), inputs, Context(self.settings, catalog({}), self.world.now, **known)
        )
        self.last_seen[name], self.matching_since[name] = result.last_seen, result.matching_since
        return result

    def control(self, *inputs):
        """One turn of the controller."""
        self.watch()
        plans = {name: self.plan(name, [one for one in inputs if one.node == name]) for name in NAMES}
        for one in inputs:
            assert isinstance(one, HealthEvents) or one.id in plans[one.node].replies | plans[one.node].skips
        drafts = {name: result.patch for name, result in plans.items() if result.patch}
        for release in (one for one in inputs if isinstance(one, Command) and one.verb == "release"):
            self.release(release)
        waiting = {
            name: (c.node, c.run)
            for name, c in drafts.items()
            if c.run and c.run.state != "parked" and not c.run.verification
            if c.run.state == "queued" or c.node.uid not in self.ledger.places
        }
        situation = FleetState(
            self.settings,
            self.world.now,
            managed=len(drafts),
            unhealthy=sum(scope.unhealthy(c.node, c.run, c.faults.values()) for c in drafts.values()),
            quarantined=sum(scope.quarantined(c.run) for c in drafts.values()),
        )
        before = self.ledger.places.keys()
        result = self.places.admit(waiting, situation)
        assert not (self.ledger.paused and (result.quarantine or result.places.keys() - before))
        for name in self.places.take_barriers() - set(result.admitted):
            drafts[name].memory.write_barrier = drafts[name].node.version
        for name in result.admitted:
            transitions.give_place(drafts[name])
        for name in result.quarantine:
            transitions.quarantine(drafts[name])
        for name, hold in result.queue_reasons.items():
            transitions.queued(drafts[name], hold.code, hold.why)
        return [name for name, draft in drafts.items() if self.write(draft)]

    def release(self, command):
        if not self.cache.run(command.node):
            self.places.release_vacant(command.node)
            self.taken = {uid: taken for uid, taken in self.taken.items() if taken[0] != command.node}

    def work(self, name):
        """One look by a worker, or by the timeout task."""
        run = self.runs().get(name)
        if run is None or run.state != "running":
            return
        node = self.world.node(name)
        runtime, caller = Runtime(self.world, None, self.settings, EVICTORS), self.callers[run.id]
        step = Step(runtime, node, self.caches[run.id], self.attached[name], caller)
        step.patch.now = self.world.now
        if interruption(step.patch):
            return
        seen = OBSERVERS[run.stage](step)
        verdict = table.current(run).decide(step.node, step.run, seen, step.now)
        if isinstance(verdict, Wait):  # its task ends
            self.callers.pop(run.id).close()
        if deadlines.overdue(step.run, step.now) and isinstance(verdict, Wait):
            deadlines.time_out(step.patch, verdict)
        else:
            progress.apply(step.patch, verdict)
        if self.world.node(name) is node:  # otherwise the write conflicts
            self.write(step.patch)

    def write(self, draft):
        if not (patch := draft.body()):
            return False
        old = draft.node
        assert (patch["metadata"]["uid"], patch["metadata"]["resourceVersion"]) == (old.uid, str(old.version))
        new = msgspec.convert(merge(msgspec.to_builtins(old), msgspec.to_builtins(patch)), Node)
        assert (node_records.read_run(new), node_records.read_memory(new)) == (draft.run, draft.memory)
        assert node_records.read_faults(new) == list(draft.faults.values())
        assert theirs(new) == theirs(old)
        assert new.cordoned or old.uid not in self.their_cordons, "it lifted someone else's cordon"
        assert not old.deleting or set(new.metadata.finalizers) <= set(old.metadata.finalizers)
        if signalled_run(new) not in (None, signalled_run(old)):
            self.check_signal(old, new, draft.run)
        self.follow_taken(old, draft)
        self.world.patch(old.name, patch)
        return True

    def follow_taken(self, old, draft):
        """A machine is taken by a signal to reboot it, until a run on it ends, or parks or terminates it."""
        run, let_go = draft.run, draft.memory.outcomes and draft.memory.outcomes[-1].code == "LetGo"
        terminating = run and run.signal and run.action == "terminate" and not run.signal.while_deleting
        if (draft.before and run is None and not let_go) or (run and run.state == "parked") or terminating:
            self.taken.pop(old.uid, None)
        elif run and run.signal and run.action == "reboot":
            self.taken.setdefault(old.uid, (old.name, self.ledger.places[old.uid].since))

    def check_signal(self, old, new, run):
        assert old.cordoned
        assert new.cordoned
        assert old.uid in self.ledger.places
        assert not self.world.bound[old.name] or "drain" in run.left_behind
        assert not self.attached[old.name] or "detach_volumes" in run.left_behind or old.ready == "Unknown"
        assert not (old.deleting and run.action == "reboot")
        asked = {run.id, *run.requests}
        self.signalled.update((old.uid, one) for one in asked)
        assert max(self.signalled.values()) == 1, "a second signal for one request"
        by_person = [one for one in asked & self.accepted.keys() if self.accepted[one] in (run.action, "retry")]
        by_fault = any(at_least(wanted, run.action) for wanted in self.faults_want(old))
        assert by_person or (run.deletion and old.deleting) or (by_fault and IGNORE not in old.labels)

    def faults_want(self, node):
        """By what the detectors have said, not by the engine's records."""
        wants = {"waits": "reboot", "binds": "reboot", "ends": "terminate"}
        yield from (wants[check] for check in self.reported[node.uid] & wants.keys())
        status = {condition.type: condition.status for condition in node.status.conditions}
        if status["Ready"] != "True" or status["Hung"] != "False":
            yield "reboot"
        if status.get("Retired", "False") != "False":
            yield "terminate"

    def then(self, turns, *inputs):
        """With no turns, a worker may see the change before the controller does."""
        self.sent += inputs
        if inputs:
            self.control(*inputs)
        for _ in range(turns):
            self.control()
            for name in NAMES:
                self.work(name)
        self.world.now += 1

    def stamp(self):
        return {"id": f"input-{next(self.world.serial)}", "at": self.world.now, "by": "root@host"}

    # What happens to it

    turns = st.sampled_from([0, 1, 3])

    @rule(name=names, times=st.integers(1, 3))
    def worker_is_first(self, name, times):
        for _ in range(times):
            self.work(name)

    @rule(
        name=names,
        action=st.sampled_from(ACTIONS[::-1]),
        policy=st.sampled_from(POLICIES),
        force=st.booleans(),
        turns=turns,
        batch=st.sampled_from(["", "one", "two"]),
    )
    def request(self, name, action, policy, force, turns, batch=""):
        request = Request(node=name, action=action, policy=policy, force=force, batch=batch, **self.stamp())
        if (node := self.world.node(name)) and (force or IGNORE not in node.labels):
            self.accepted[request.id] = action
        self.then(turns, request)

    @rule(name=names, turns=turns)
    def request_a_reboot(self, name, turns):
        self.request(name, "reboot", {}, False, turns)

    @precondition(lambda self: self.runs())
    @rule(
        name=names,
        verb=st.sampled_from(["cancel", "retry", "park", "release", "verify", "extend"]),
        force=st.booleans(),
        turns=turns,
    )
    def command(self, name, verb, force, turns):
        command = Command(node=name, verb=verb, force=force, duration="5m", **self.stamp())
        self.accepted[command.id] = verb
        self.then(turns, command)

    @precondition(lambda self: self.runs())
    @rule(name=names, batch=st.sampled_from(["one", "two"]), turns=turns)
    def cancel_a_batch(self, name, batch, turns):
        self.then(turns, Command(node=name, verb="cancel", batch=batch, **self.stamp()))

    @rule(name=names, check=st.sampled_from(["waits", "binds", "drains", "ends"]), healthy=st.booleans(), turns=turns)
    def event(self, name, check, healthy, turns):
        if node := self.world.node(name):
            if not healthy:
                self.reported[node.uid].add(check)
            elif check != "binds":
                self.reported[node.uid].discard(check)
        event = HealthEvent(node_name=name, check_name=check, is_fatal=not healthy, is_healthy=healthy)
        self.then(turns, HealthEvents(node=name, events=[event], **self.stamp()))

    @precondition(lambda self: self.sent)
    @rule(back=st.integers(1, 5), turns=turns)
    def replay(self, back, turns):
        again = self.sent[-min(back, len(self.sent))]
        if node := self.world.node(again.node):
            if isinstance(again, Request) and IGNORE not in node.labels:
                self.accepted[again.id] = again.action  # one that was skipped the first time may count now
            self.then(turns, again)

    @rule(name=names, cordoned=st.booleans(), turns=turns)
    def cordon(self, name, cordoned, turns):
        if (node := self.world.node(name)) and node.cordoned != cordoned:
            if cordoned and not getattr(self.runs().get(name), "cordon", None):
                self.their_cordons.add(node.uid)
            else:
                self.their_cordons.discard(node.uid)
            self.world.patch(name, {"spec": {"unschedulable": cordoned or None}})
        self.then(turns)

    @rule(
        name=names,
        kind=st.sampled_from(["Ready", "Hung", "Retired"]),
        status=st.sampled_from(["True", "False", "Unknown"]),
        turns=turns,
    )
    def condition(self, name, kind, status, turns):
        if node := self.world.node(name):
            changed = {"type": kind, "status": status, "lastTransitionTime": rfc3339(self.world.now)}
            others = [condition for condition in node.status.conditions if condition.type != kind]
            self.world.patch(name, {"status": {"conditions": [*others, changed]}})
        self.then(turns)

    @rule(
        name=names,
        mark=st.sampled_from([("labels", IGNORE), ("labels", "protected"), ("annotations", keys.HOLD)]),
        turns=turns,
    )
    def toggle(self, name, mark, turns):
        if node := self.world.node(name):
            part, key = mark
            self.world.patch(name, {"metadata": {part: {key: None if key in getattr(node, part) else "yes"}}})
        self.then(turns)

    @rule(name=names)
    def toggle_their_finalizer(self, name):
        if node := self.world.node(name):
            finalizers = [one for one in node.metadata.finalizers if one != "theirs"]
            added = ["theirs"] * ("theirs" not in node.metadata.finalizers and not node.deleting)
            self.world.patch(name, {"metadata": {"finalizers": added + finalizers}})

    @rule(name=names, what=st.sampled_from(["pod", "guarded", "volume", "nothing"]), turns=turns)
    def put_on(self, name, what, turns):
        if what == "nothing":
            self.world.bound[name], self.attached[name] = [], []
        elif what == "volume":
            self.attached[name] = ["data"]
        else:
            uid = f"pod-{next(self.world.serial)}"
            pod = {"metadata": {"name": uid, "uid": uid, "labels": {what: ""}}, "spec": {"nodeName": name}}
            self.world.bound[name].append(msgspec.convert(pod, Pod))
        self.then(turns)

    @precondition(lambda self: any(run.signal for run in self.runs().values()))
    @rule(answer=st.sampled_from(["reboot", "reboot and unlabel", "ack", "error"]), turns=turns)
    def platform(self, answer, turns):
        name, run = next((name, run) for name, run in self.runs().items() if run.signal)
        if answer.startswith("reboot"):
            self.reboot(name, 0)
        if answer.endswith("unlabel"):
            self.world.patch(name, {"metadata": {"labels": dict.fromkeys(SIGNAL_LABELS)}})
        if answer in ("ack", "error"):
            text = run.id if answer == "ack" else f"{run.id}: no power"
            self.world.patch(name, {"metadata": {"annotations": {f"nodemend.io/{answer}": text}}})
        self.then(turns)

    @rule(name=names, turns=turns)
    def reboot(self, name, turns):
        self.world.patch(name, {"status": {"nodeInfo": {"bootID": f"boot-{next(self.world.serial)}"}}})
        self.then(turns)

    @rule(name=names, turns=turns)
    def delete_or_replace(self, name, turns):
        (self.world.delete_node if self.world.node(name) else self.create)(name)
        self.then(turns)

    @precondition(lambda self: self.runs())
    @rule(how=st.sampled_from(VANISHINGS), dead=st.booleans(), watched=st.booleans(), turns=turns)
    def a_run_vanishes(self, how, dead, watched, turns):
        name, run = max(self.runs().items(), key=lambda pair: pair[1].signal is not None)
        node = self.world.node(name)
        if dead:
            self.condition(name, "Ready", "Unknown", 0)
        if how.startswith("the Node"):
            self.world.delete_node(name)
            self.world.patch(name, {"metadata": {"finalizers": []}})
        else:
            if run.has_place:
                self.taken.setdefault(node.uid, (name, self.ledger.places[node.uid].since))
            self.their_cordons.add(node.uid)  # nothing says any more whose it is
            self.signalled = Counter({key: n for key, n in self.signalled.items() if key[0] != node.uid})
            gone = {"its record is removed": [keys.RUN], "all records are removed": keys.RECORDS}.get(how)
            foreign = {keys.RUN: run.model_copy(update={"node_uid": "another"}).encode()}
            self.world.patch(name, {"metadata": {"annotations": dict.fromkeys(gone) if gone else foreign}})
            self.ever_theirs.add(node.uid)
            if not node.cordoned:
                self.their_cordons.discard(node.uid)
        if not watched:
            self.elect()
        self.control()
        if how == "the Node registers anew":
            self.create(name)
        self.then(turns)

    @rule()
    def the_leader_changes(self):
        self.elect()

    @rule(seconds=st.sampled_from([61, 301, 1801, 90_000]), turns=turns)
    def time_passes(self, seconds, turns):
        self.world.now += seconds
        self.then(turns)

    @rule(turns=turns)
    def pause_or_resume(self, turns):
        assert self.places.set_pause(None if self.ledger.paused else "paused", self.stamp()["id"], self.world.now)
        self.then(turns)

    @rule()
    def redis_is_lost(self):
        for lost in (self.last_seen, self.matching_since, self.caches, self.sent):
            lost.clear()

    @rule()
    def the_controller_comes_to_rest(self):
        """The second turn may hand on a place that the first one freed."""
        self.control()
        for name in self.world.nodes:
            assert self.plan(name).patch.body() is None
        self.control()
        assert self.control() == []

    # What always holds

    @invariant()
    def the_budget_holds(self):
        out = [name for name, run in self.runs().items() if run.underlying.state in ("running", "held", "failed")]
        assert len(out) <= self.budget
        assert all(self.world.nodes[name].uid in self.ledger.places for name in out)

    @invariant()
    def a_machine_that_was_taken_keeps_its_place_until_it_is_back_or_replaced(self):
        by_uid = {node.uid: node for node in self.world.nodes.values()}
        for uid, (name, since) in list(self.taken.items()):
            node, others = by_uid.get(uid), (other for other in by_uid.values() if other.uid != uid)
            back = node and name not in self.runs() and node.ready == "True" and not node.cordoned
            gone = node is None or (node.deleting and name not in self.runs())
            settled = back or (gone and any(other.created >= since or other.name == name for other in others))
            if settled and uid not in self.ledger.places:
                del self.taken[uid]
            assert settled or uid in self.ledger.places, f"{name} never came back, and has lost its place"

    @invariant()
    def marks_follow_the_record(self):
        runs = self.runs()
        for name, node in self.world.nodes.items():
            run = runs.get(name)
            running = run is not None and run.state == "running"
            assert not running or run.deadline > 0
            assert (
                running or node_records.read_memory(node).protected or FINALIZERS.isdisjoint(node.metadata.finalizers)
            )
            assert (running and run.stage == "remediate") or not (SIGNAL_LABELS & node.labels.keys())
            assert node.labels.get(keys.STATE_LABEL) == (run and run.state)
            assert run is None or (run.code and run.message)
            assert {node.annotations.get(key) for key in OPT_OUTS} == {"true" if run and run.cordon else None}
            assert run or not node.cordoned or node.uid in self.their_cordons or self.had_their_cordon(node)

    def had_their_cordon(self, node):
        """A cordon that was there first, was lifted in mid-run and was put back stays as it was found."""
        return node.uid in self.ever_theirs

    @invariant()
    def no_run_calls_its_provider_twice(self):
        assert max(self.world.calls.values(), default=1) == 1

    @invariant()
    def note_their_cordons(self):
        self.ever_theirs |= self.their_cordons

    def teardown(self):
        """Left alone, every stage ends. Only a fault that comes with the passing time can start another run."""
        try:
            for _ in range(40):
                if not any(run.state == "running" for run in self.runs().values()):
                    return
                self.world.now += 3600
                self.then(1)
            raise AssertionError(f"still running: {self.runs()}")
        finally:
            mock.patch.stopall()


def theirs(node):
    def foreign(names):
        return [key for key in names if not key.startswith(("nodemend.io/", *OPT_OUTS)) or key == keys.HOLD]

    marks = [{key: part[key] for key in foreign(part)} for part in (node.labels, node.annotations)]
    return marks, foreign(node.metadata.finalizers), [taint for taint in node.spec.taints if taint.key != GATE]


TestFleet = Fleet.TestCase
TestFleet.settings = settings(
    stateful_step_count=40, suppress_health_check=list(HealthCheck), report_multiple_bugs=False
)
