"""Hypothesis drives one ladder run against a modelled BMC, which is slow and stale, refuses calls and loses replies."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from nodemend._decisions import reconcile
from nodemend._decisions.leases import heartbeat
from nodemend._decisions.result import Context
from nodemend._decisions.runs import deadlines, progress, transitions
from nodemend._decisions.runs.interruptions import interruption
from nodemend._decisions.stages import table
from nodemend._decisions.stages.verdicts import CallsDone, PowerOff, Proved, RecordIntent, SendSignal, Wait
from nodemend._records.steps import StepCache
from nodemend._store import shared_clock
from nodemend._text import rfc3339
from nodemend._values.abilities import Abilities
from nodemend._values.actions import METHODS
from nodemend.providers import LoginError, MachineProvider, MachineStatus, NotNowError, ProviderError
from nodemend.providers._installed import catalog
from nodemend.tasks import chain  # noqa: F401 - registers each stage in OBSERVERS
from nodemend.tasks.provider_calls import Caller
from nodemend.tasks.runtime import Runtime
from nodemend.tasks.stage import OBSERVERS
from nodemend.tasks.step import NodeChangedError, Step
from tests.decisions.one_node import OneNode
from tests.decisions.test_state_machine import EVICTORS, CallLog

UUID = "11111111-2222-3333-4444-555555555555"
CATALOG = catalog({}) | dict.fromkeys(("bmc", "pdu"), Abilities(frozenset(METHODS), reaches_machine=True))
LADDERS = [
    ["power_cycle"],
    ["restart", "power_cycle"],
    ["restart", "terminate"],
    ["power_cycle", "power_cycle"],
    ["power_cycle", "terminate"],
]
ANSWERS = ["accepts", "accepts", "loses the reply", "loses the request", "is busy", "refuses", "refuses the login"]
BOOTS_IN = 20


class Cluster(OneNode):
    """What the controller and a worker need of the API server. The Node has no pods."""

    gone, lease = False, None

    def patch(self, **body):
        super().patch(**body)
        self.gone |= self.node.deleting and not self.node.metadata.finalizers

    def reconcile(self, *inputs):
        known = {"last_seen": self.last_seen, "boot": self.boot, "heartbeat": heartbeat(self.lease, self.now)}
        context = Context(self.settings, CATALOG, self.now, **known)
        result = reconcile.reconcile("gpu-7", self.node, inputs, context)
        self.last_seen = result.last_seen
        transitions.give_place(result.patch)
        self.write(result.patch)
        return result

    def stamp(self):
        return super().stamp() | {"at": self.now}

    def delete(self):
        if not self.node.deleting:
            self.patch(metadata={"deletionTimestamp": rfc3339(self.now)})


@dataclass
class Sent:
    effect: str
    step: str  # its signal's id
    in_doubt_until: float
    accepted: bool


class Bmc(MachineProvider):
    """It checks each call as it arrives."""

    objection = None

    def __init__(self, cluster, delay, stale, hung):
        super().__init__(self.Settings(), self)
        self.cluster, self.delay, self.stale, self.hung = cluster, delay, stale, hung
        self.readable, self.answer = True, "accepts"
        self.states, self.due = [(0, "on")], []  # each with its time
        self.sent, self.intents, self.boots, self.deleted = [], set(), Counter(), False

    @classmethod
    def methods(cls, settings):
        return METHODS

    @property
    def power(self):
        return self.states[-1][1]

    def status(self, node):
        if not self.readable:
            raise TimeoutError
        power = next(power for since, power in reversed(self.states) if since <= self.cluster.now - self.stale)
        return MachineStatus(power=power, machine="one", uuid=UUID)

    def restart(self, call):
        with self.checking():
            assert not any(one.step == call.id and (one.accepted or one.in_doubt_until) for one in self.sent)
        self._take("restart", call.id)

    def power_off(self, call):
        self._take("power_off", call.id)

    def power_on(self, call):
        self._take("power_on", call.id)

    def delete(self, *_):
        """The Node, as the provider's Kubernetes."""
        self._take("delete_node", self.cluster.run.signal_id)

    @contextmanager
    def checking(self):
        """The engine takes whatever a provider raises for a lost reply, so the next look raises it again."""
        try:
            yield
        except AssertionError as error:
            self.objection = error

    def _check(self, effect, run, now):
        assert (run.signal.calls[-1].effect, run.intent.id not in self.intents) == (effect, True)
        assert now < run.intent.expires
        assert all(now >= one.in_doubt_until for one in self.sent), "an earlier call is in doubt"
        owed = effect == "power_on" and run.signal.landed("power_off")  # also if its worker died before it sent that
        assert owed or (now < run.deadline and not run.cancelled and run.state == "running")

    def _take(self, effect, step):
        run, now = self.cluster.run, self.cluster.now
        with self.checking():
            self._check(effect, run, now)
        self.intents.add(run.intent.id)
        accepted, lost = self.answer in ("accepts", "loses the reply"), self.answer.startswith("loses")
        self.sent.append(Sent(effect, step, run.intent.expires if lost else 0, accepted))
        if accepted and effect == "delete_node":
            self.deleted = True
            self.cluster.delete()
        elif accepted:
            self.due.append((now + self.delay, effect, step))
            self.catch_up()
        if self.answer != "accepts":
            errors = {"is busy": NotNowError, "refuses": ProviderError, "refuses the login": LoginError}
            raise errors.get(self.answer, TimeoutError)(self.answer)

    def catch_up(self):
        while self.due and min(self.due)[0] <= self.cluster.now:
            self.due.sort(key=lambda one: one[0])
            self._carry_out(*self.due.pop(0))

    def _carry_out(self, at, effect, step):
        if effect == "boot":
            self.cluster.condition("Ready", "True", nodeInfo={"bootID": f"boot-{next(self.cluster.serial)}"})
        elif (effect, self.power) == ("power_off", "on"):
            self.states.append((at, "off"))
            self.due = [one for one in self.due if one[1] != "boot"]
        elif (effect, self.power) == ("power_on", "off") or (effect, self.power, self.hung) == ("restart", "on", False):
            self.states.append((at, "on"))
            self.due.append((at + BOOTS_IN, "boot", step))
            self.boots[step] += 1


class Ladder(RuleBasedStateMachine):
    """A worker takes one look at a time, so anything can happen between an intent, its call and its result."""

    @initialize(
        methods=st.sampled_from(LADDERS),
        asker=st.sampled_from(["a fault", "a fault", "reboot", "terminate"]),
        delay=st.sampled_from([0, 8, 20]),
        stale=st.sampled_from([0, 30]),
        hung=st.booleans(),
        looks=st.integers(0, 8),
    )
    def begin(self, methods, asker, delay, stale, hung, looks):
        self.start(methods, asker, delay, stale, hung)
        self.works(looks)

    def start(self, methods, asker, delay=0, stale=0, hung=False, bmc=Bmc, **settings):
        steps = [{"provider": "bmc", "method": method, "timeout": "90s"} for method in methods]
        usual = {"drain": {"settle": "0s"}, "remediate": {"provider": "bmc", "steps": steps}}
        self.cluster = cluster = Cluster(**usual | settings)
        cluster.patch(status={"nodeInfo": {"systemUUID": UUID}})
        self.bmc, self.asker = bmc(cluster, delay, stale, hung), asker
        self.runtime = Runtime(self.api(), None, cluster.settings, EVICTORS)
        self.runtime.machines.providers = {"bmc": self.bmc}
        self.log, self.cache = CallLog(), StepCache()
        self.caller = Caller(self.log)
        mock.patch.object(shared_clock, "now", side_effect=lambda: cluster.now).start()
        mock.patch("nodemend.tasks.machines.log", mock.Mock()).start()  # drawing tracebacks would take most of the time
        if asker == "a fault":
            cluster.publish()
        else:
            cluster.ask(asker)

    def api(self):
        return mock.Mock(node=lambda _: self.cluster.node, pods=lambda *_, **__: [])

    def attached(self):
        return []

    def look(self):
        cluster = self.cluster
        if cluster.gone or (run := cluster.run) is None or run.state != "running":
            return
        step = Step(self.runtime, cluster.node, self.cache, self.attached(), self.caller, boot=cluster.boot)
        if interruption(step.patch):
            self.end_task()
            return
        try:
            verdict = table.current(run).decide(step.node, step.run, OBSERVERS[run.stage](step), step.now)
        except NodeChangedError:
            return
        if self.bmc.objection:
            raise self.bmc.objection
        if deadlines.overdue(step.run, step.now) and isinstance(verdict, Wait) and not verdict.stops_clock:
            deadlines.time_out(step.patch, verdict)
        else:
            progress.apply(step.patch, verdict)
        if step.node is not cluster.node:  # the write conflicts
            return
        cluster.write(step.patch)
        self.check_write(run, cluster.run)
        if not isinstance(verdict, SendSignal | RecordIntent | CallsDone | PowerOff | Proved):
            self.end_task()

    def check_write(self, old, new):
        if new is None and self.cluster.outcome.code == "RemediationSucceeded":
            assert all(self.cluster.now >= one.in_doubt_until for one in self.bmc.sent), "it was restored in doubt"
        if new and (old.action, new.action) == ("reboot", "terminate"):
            assert self.asker == "a fault"
            assert any(one.accepted for one in self.bmc.sent) or self.cluster.node.boot_id != "first"

    def end_task(self):
        self.caller.close()
        self.caller = Caller(self.log)

    def alive(self):
        return not self.cluster.gone

    @rule(looks=st.integers(1, 3), answer=st.sampled_from(ANSWERS))
    def works(self, looks, answer="accepts"):
        self.bmc.answer = answer
        for _ in range(looks):
            self.look()

    @rule(seconds=st.sampled_from([1, 10, 31, 100]), looks=st.integers(0, 3))
    def time_passes(self, seconds, looks):
        self.cluster.now += seconds
        if seconds > 5:  # a task ages its readings by the monotonic clock
            self.caller.looks.clear()
        self.bmc.catch_up()
        self.works(looks)

    @rule(loses_redis=st.booleans())
    def worker_crashes(self, loses_redis):
        if loses_redis:
            self.log.clear()
            self.cache = StepCache()
        self.caller = Caller(self.log)

    @precondition(alive)
    @rule()
    def controller_looks(self):
        self.cluster.reconcile()

    @precondition(alive)
    @rule(verb=st.sampled_from(["cancel", "cancel", "retry", "release", "park"]))
    def person_commands(self, verb):
        self.cluster.command(verb)

    @precondition(alive)
    @rule(what=st.sampled_from(["deletion", "uncordon", "fault", "boot"]))
    def someone_else_acts(self, what):
        if what == "deletion":
            self.cluster.delete()
        elif what == "uncordon":
            self.cluster.patch(spec={"unschedulable": None})
        elif what == "fault" and self.asker == "a fault":
            self.cluster.publish()
        elif what == "boot" and self.bmc.power == "on":
            self.bmc.due.append((self.cluster.now, "boot", ""))
            self.bmc.catch_up()

    @rule(readable=st.booleans())
    def bmc_comes_or_goes(self, readable):
        self.bmc.readable = readable

    @invariant()
    def no_machine_boots_twice_for_one_step(self):
        assert max(self.bmc.boots.values(), default=0) <= 1

    def teardown(self):
        try:
            if hasattr(self, "caller"):
                self.settle()
        finally:
            mock.patch.stopall()

    def settle(self):
        """Once the BMC behaves, every run ends, and only a termination leaves its machine off."""
        self.bmc.readable, last = True, self.cluster.run
        for seconds in [10] * 12 + [100] * 30:
            self.time_passes(seconds, 4)
            if not self.cluster.gone:
                self.cluster.reconcile()
                last = self.cluster.run
            if (self.cluster.gone or last is None or last.state != "running") and not self.bmc.due:
                break
        else:
            raise AssertionError(f"it never ends: {last}")
        self.no_machine_boots_twice_for_one_step()
        self.check_the_end(last)

    def check_the_end(self, last):
        if last is None:  # a termination that has failed owes no "on" when someone releases it, either
            terminates = (self.cluster.outcome.action, self.cluster.outcome.state) == ("terminate", "failed")
        else:
            terminates = last.action == "terminate" and (self.cluster.gone or last.code != "CancelledAfterSignal")
        assert self.bmc.power == "on" or terminates or self.bmc.deleted, f"it was left off: {last}"
        assert not self.bmc.deleted or self.bmc.power == "off", "its Node was deleted, and it is on"


TestLadder = Ladder.TestCase
TestLadder.settings = settings(
    max_examples=250, stateful_step_count=25, suppress_health_check=list(HealthCheck), report_multiple_bugs=False
)
