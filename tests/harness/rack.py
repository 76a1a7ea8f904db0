"""The sandbox's rack, with a log for the checker and hooks for faults."""

import time

from nodemend._sandbox import rack
from tests.harness.checker import PowerCall, PowerReport

RESTART, POWER_CYCLE, TERMINATE = (
    {"provider": "bmc", "method": method} for method in ("restart", "power_cycle", "terminate")
)
OFF_AND_ON = ["ForceOff", "On"]


class Rack(rack.Rack):
    """Its BMCs outlast a test, so that tests with the same settings can share an engine.

    `before(call)` and `after(call)` run as a BMC takes a reset. If one raises ConnectionError, no reply is sent.
    """

    all = []  # the checker reads the log of each

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.provider["call_timeout"] = "5s"
        self.never_boot = set()
        self.log, self.before, self.after = [], lambda call: None, lambda call: None
        self._reset, self.bmcs.reset = self.bmcs.reset, self._witness
        self.reports, self._describe, self.bmcs.describe = [], self.bmcs.describe, self._report
        Rack.all.append(self)

    def node(self, cluster, labels=None, *, hung=False, **keywords):
        """Its `system` is what its BMC has of it."""
        node = cluster.node(labels, **keywords)
        node.system = cluster.sandbox.wire(self, node.name)
        node.system.ignores_restart = hung
        return node

    def calls(self, node):
        return [reset.what for reset in self.bmcs.resets if reset.machine == node.name]

    def boots(self, node):
        return sum(what != "ForceOff" for what in self.bmcs.effects(node.name))

    def _witness(self, system, what):
        self.log.append(call := PowerCall(system.name, what, time.time(), system.uuid))
        self.before(call)
        effects = len(self.bmcs.effects(system.name))
        answer = self._reset(system, what)
        call.accepted, call.took_effect = answer.status < 300, len(self.bmcs.effects(system.name)) > effects
        self.after(call)
        call.answered = True
        return answer

    def _report(self, system, path):
        document = self._describe(system, path)
        self.reports.append(PowerReport(system.name, document["PowerState"], time.time()))
        return document

    def _boot(self, node):
        if node not in self.never_boot:
            super()._boot(node)
