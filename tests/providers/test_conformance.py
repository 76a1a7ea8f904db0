"""The suite passes sound providers, and each of its cases fails a provider that has the matching fault."""

import threading
from dataclasses import replace

import pytest

from nodemend.providers import (
    DeleteProvider,
    LabelProvider,
    LoginError,
    MachineProvider,
    MachineStatus,
    NoAddressError,
    NodeInfo,
    NotNowError,
    ProviderError,
    ProviderSettings,
)
from nodemend.providers.conformance import MachineConformance, SignalConformance

PASSWORD = "hunter2"
CALLS = ("restart", "power_off", "power_on", "terminate")


class Rack:
    def __init__(self):
        self.power, self.log, self.fault, self.refusals = {"a": "on", "b": "on"}, [], None, 0

    def ask(self, machine, effect=None):
        if self.fault == "login":
            self.refusals += 1
            raise LoginError("refused")
        if self.fault == "cut":
            raise NotNowError("no route")
        if self.fault == "hang":
            raise TimeoutError
        if machine not in self.power:
            raise NoAddressError("no such machine")
        if effect:
            self.log.append((machine, effect))
            self.power[machine] = "off" if effect == "power_off" else "on"
            if self.fault == "lose":
                raise ConnectionResetError
        return self.power[machine]


class Sound(MachineProvider):
    @classmethod
    def methods(cls, settings):
        return ("restart", "power_cycle", "terminate")

    def status(self, node):
        return MachineStatus(power=self.ask(node.name), machine=node.name)

    def restart(self, call):
        self.act(call, "restart")

    def power_off(self, call):
        self.act(call, "power_off")

    def power_on(self, call):
        self.act(call, "power_on")

    def terminate(self, call):
        self.act(call, "terminate")

    def act(self, call, effect):
        self.ask(call.node.name, effect)

    def ask(self, machine, effect=None):
        return self.rack.ask(machine, effect)


class TestSound(MachineConformance):
    kind, methods, secrets = Sound, ("restart", "power_cycle", "terminate"), (PASSWORD,)
    node, neighbour = NodeInfo(name="a"), NodeInfo(name="b", labels={"slot": "b"})

    def setup_method(self):
        self.provider = self.kind(ProviderSettings(call_timeout="1s"), None)
        self.rack = self.provider.rack = Rack()

    def effects(self):
        return self.rack.log

    def cut_off(self):
        self.rack.fault = "cut"

    def lose_replies(self):
        self.rack.fault = "lose"

    def hang(self):
        self.rack.fault = "hang"

    def refuse_logins(self):
        self.rack.fault = "login"

    def refused_logins(self):
        return self.rack.refusals


def upon(caught, handle):
    """A provider that does `handle(again, error)` about an error of the rack's."""

    def ask(self, machine, effect=None):
        try:
            return self.rack.ask(machine, effect)
        except caught as error:
            return handle(lambda: self.rack.ask(machine, effect), error)

    return {"ask": ask}


def raising(new):
    def handle(again, error):
        raise new

    return handle


def leak_in_the_cause(again, error):
    raise error from OSError(PASSWORD)


def acting(on):
    return {"act": lambda self, call, effect: [self.ask(machine, effect) for machine in on(call)]}


def status_by(pick):
    return {"status": lambda self, node: Sound.status(self, replace(node, name=pick(node) or node.name))}


def each(case, calls=CALLS):
    return [f"{call}_{case}" for call in calls]


ALL = ("status", *CALLS)
ONCE, MOVED = each("reaches_its_machine_once"), each("ignores_what_a_kubelet_or_a_request_writes")
LOST, CUT = each("is_sent_once_when_its_reply_is_lost"), each("says_not_now_when_cut_off", ALL)
HUNG, LOGIN = each("ends_in_time_when_the_far_end_hangs", ALL), each("tries_a_refused_login_once", ALL)
FORGED = ["status_ignores_what_a_kubelet_writes"]
FAULTS = {
    "lacks a method": ({"power_on": MachineProvider.power_on}, ["its_methods_are_implemented"], "need power_on"),
    "is never asked to follow up": ({"follow_up": lambda *_: None}, ["its_methods_are_implemented"], "go together"),
    "acts in status": (
        {"status": lambda self, node: MachineStatus(power=self.ask(node.name, "power_on"))},
        ["status_changes_nothing"],
        "log should have",
    ),
    "trusts a label": (status_by(lambda node: node.labels.get("slot")), FORGED, "own machine"),
    "trusts an annotation": (status_by(lambda node: node.annotations.get("machine")), FORGED, "own machine"),
    "trusts an address": (status_by(lambda node: "".join(node.addresses)), FORGED, "own machine"),
    "trusts the provider ID": (status_by(lambda node: node.provider_id), FORGED, "own machine"),
    "guesses": (upon(NoAddressError, lambda *_: "on"), ["an_unknown_node_is_refused"], "for an unknown node"),
    "says on for ever": ({"status": lambda *_: MachineStatus(power="on")}, ["the_power_shows_in_status"], "say off"),
    "sends twice": (acting(lambda call: [call.node.name] * 2), ONCE, "log should have"),
    "hits the neighbour too": (acting(lambda call: "ab"), ONCE, "log should have"),
    "sends nothing": (acting(lambda call: []), ONCE[:2], "log should have"),
    "restarts in clean_up": ({"clean_up": lambda self, sent: self.ask("a", "restart")}, ONCE[:1], "log should have"),
    "obeys params": (acting(lambda call: [call.params.get("node", "a")]), MOVED, "log should have"),
    "obeys the reason": (acting(lambda call: [call.reason[:1] or "a"]), MOVED, "log should have"),
    "obeys a label": (acting(lambda call: [call.node.labels.get("slot", "a")]), MOVED, "log should have"),
    "retries a lost reply": (upon(ConnectionResetError, lambda again, _: again()), LOST, "log should have"),
    "calls a lost reply not now": (upon(ConnectionResetError, raising(NotNowError())), LOST, "landed, and yet"),
    "calls a lost reply a refusal": (upon(ConnectionResetError, raising(ProviderError())), LOST, "landed, and yet"),
    "gives up on an outage": (upon(NotNowError, raising(ProviderError())), CUT, "must raise NotNowError"),
    "calls an outage a login": (upon(NotNowError, raising(LoginError())), CUT, "must raise NotNowError"),
    "hides an outage": (upon(NotNowError, lambda *_: "off"), CUT, "no answer|nothing accepted"),
    "has no timeout": (upon(TimeoutError, lambda *_: threading.Event().wait(5)), HUNG[:2], "did not end"),
    "hides a timeout": (upon(TimeoutError, lambda *_: "off"), HUNG, "no answer|nothing accepted"),
    "retries a login": (upon(LoginError, lambda again, _: again()), LOGIN, "2 times"),
    "has the engine retry a login": (upon(LoginError, raising(NotNowError())), LOGIN, "must raise LoginError"),
    "quotes the password": (upon(LoginError, raising(LoginError(PASSWORD))), LOGIN, "holds a secret"),
    "has it in a cause": (upon(NotNowError, leak_in_the_cause), CUT, "holds a secret"),
    "has it in a receipt": ({"restart": lambda *_: PASSWORD}, ONCE[:1], "holds a secret"),
}


def cases(suite):
    return {name.removeprefix("test_") for name in dir(suite) if name.startswith("test_") and getattr(suite, name)}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_its_cases(fault):
    overrides, failing, complaint = FAULTS[fault]
    suite = type("Suite", (TestSound,), {"kind": type("Broken", (Sound,), overrides), "patience": 0})()
    if fault == "has no timeout":
        suite.slack = 0

    for case in failing:
        suite.setup_method()
        with pytest.raises(AssertionError, match=complaint):
            getattr(suite, f"test_{case}")()


def test_every_case_has_a_fault_that_fails_it():
    assert {case for _, failing, _ in FAULTS.values() for case in failing} == cases(TestSound)


def test_a_login_error_may_stand_for_an_outage_where_they_look_alike():
    def run(error):
        kind = type("Blind", (Sound,), upon(NotNowError, raising(error)))
        suite = type("Suite", (TestSound,), {"kind": kind, "tells_outage_from_login": False})()
        suite.setup_method()
        suite.test_status_says_not_now_when_cut_off()

    run(LoginError())
    with pytest.raises(AssertionError, match="the only refusal allowed"):
        run(NoAddressError())


def test_cases_that_do_not_apply_do_not_exist():
    class Narrow(TestSound):
        methods, stranger = ("restart",), None
        hang = MachineConformance.hang

    assert cases(TestSound) - cases(Narrow) == {
        case for case in cases(TestSound) if any(word in case for word in ("power", "terminate", "hangs", "unknown"))
    }


class TestLabel(SignalConformance):
    provider = LabelProvider()


class TestDelete(SignalConformance):
    provider = DeleteProvider()


class Spool:
    def __init__(self):
        self.log = {}

    def prepare(self, order):
        return {}

    def send(self, order, cluster):
        self.log[order.run_id] = (order.node, order.action)


class TestSpool(SignalConformance):
    def setup_method(self):
        self.provider = Spool()

    def effects(self):
        return list(self.provider.log.values())


def logging(entry):
    return lambda self, order, *_: self.log.update([entry(self, order)]) or {}


PURE, SIGNALS = "preparing_to_{}_changes_nothing", "{}_reaches_its_node_once"
OBEYS = "{}_ignores_what_a_request_writes"
SIGNAL_FAULTS = {
    "acts in prepare": ({"prepare": logging(lambda self, order: (1, (order.node, order.action)))}, PURE),
    "acts at each call": ({"send": logging(lambda self, order: (len(self.log), (order.node, order.action)))}, SIGNALS),
    "does nothing": ({"send": lambda *_: None}, SIGNALS),
    "deletes by name alone": ({"send": lambda self, order, cluster: cluster.delete_node(order.node, "")}, SIGNALS),
    "obeys params": ({"send": logging(lambda self, order: (1, (order.params["node"], order.action)))}, OBEYS),
    "labels as it is told": ({"prepare": lambda self, order: {"target": order.params["node"]}}, OBEYS),
}


@pytest.mark.parametrize("action", ["reboot", "terminate"])
@pytest.mark.parametrize("fault", SIGNAL_FAULTS)
def test_a_fault_of_a_signalling_provider_fails_its_case(fault, action):
    overrides, case = SIGNAL_FAULTS[fault]
    suite = TestSpool()
    suite.provider, suite.patience = type("Broken", (Spool,), overrides)(), 0

    with pytest.raises(AssertionError, match=r"log should have|it deleted|chose the labels"):
        getattr(suite, f"test_{case.format(action)}")()
