"""The engine's real processes, started as a deployment starts them."""

import json
import sys
import time
from contextlib import suppress

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from nodemend import Client
from nodemend._arguments import caller
from nodemend._kube.api import NotFoundError
from nodemend._programs.child import Child, free_port
from nodemend._store import connection, intake, status_store
from tests.harness import checker, forks
from tests.harness.api import Api
from tests.harness.cluster import LEDGER
from tests.harness.far_end import FarEnd
from tests.harness.rack import Rack
from tests.harness.waiting import until

NODEMEND = [sys.executable, "-m", "nodemend"]
LEASE = "/apis/coordination.k8s.io/v1/namespaces/default/leases/nodemend"
DEFAULTS = {"lease": "3s", "drain": {"settle": "0s"}, "budget": {"max_concurrent": 1000, "max_unhealthy": "100%"}}
_ANY_RATE = "api.requests_per_second=100000"  # tests poll


def merged(base, changes):
    return base | {
        key: merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


def xid(node, **fields):
    return {
        "nodeName": node,
        "agent": "syslog-health-monitor",
        "componentClass": "GPU",
        "checkName": "SysLogsXIDError",
        "isFatal": True,
        "errorCode": ["79"],
        "recommendedAction": "RESTART_BM",
        "message": "GPU has fallen off the bus",
        "entitiesImpacted": [{"entityType": "PCI", "entityValue": "0000:3b:00"}],
    } | fields


def cli(*arguments, env, stdin=None):
    return forks.run(arguments, env, stdin or "")


class RecordingClient(Client):
    """Keeps the record of accepted requests. A test adds to `lost` those that it made Redis lose on their way."""

    def __init__(self, url=None, **connection):
        super().__init__(url, **connection)
        self.accepted, self.lost, self.released = [], set(), []

    def release(self, node, **keywords):
        self.released.append((node, time.time()))
        return super().release(node, **keywords)

    def submit(self, *arguments, **keywords):
        self.accepted.append(run := super().submit(*arguments, **keywords))
        return run

    def submit_batch(self, *arguments, **keywords):
        self.accepted += (batch := super().submit_batch(*arguments, **keywords)).runs
        return batch


class Engine:
    """Tests with the same settings share it unless one has tampered with it."""

    def __init__(self, sandbox, *, over_http=False):
        """With `over_http`, its client and its commands go through an API, which runs even while it is stopped."""
        self.sandbox, self.env, self.api = sandbox, sandbox.environment(), None
        self.caller = "admin" if over_http else caller()
        self.client, self.redis = RecordingClient(sandbox.redis_url), connection.connect(sandbox.redis_url)
        self.config, self.log = sandbox.folder / "engine.yaml", sandbox.folder / "engine.log"
        self.configured, self.gate_taints, self.not_promised = [], set(), ()
        self.far_end = FarEnd()
        self.children, self.settings, self.tampered = [], None, False
        if over_http:
            self.api = Api(self, sandbox.folder)
            self.client = RecordingClient(server=self.api.url, token=self.api.admin.token)
            self.env |= {"NODEMEND_SERVER": self.api.url, "NODEMEND_TOKEN": self.api.admin.token}

    def start(self, settings=None, env=None):
        """Start from a Redis and a ledger that are empty."""
        self.clear()
        self.restart(settings or {}, env)

    def restart(self, settings=None, env=None):
        self.stop()
        self.launch(self.settings if settings is None else settings, worker=env, controller=env)

    def launch(self, settings=None, *, worker=None, controller=None):
        """With an environment for each process. It stops and clears nothing."""
        self.configure(settings or {})
        self.worker, self.controller = self.spawn("worker", env=worker), self.spawn("controller", env=controller)
        self.await_ready()

    def configure(self, settings):
        self.settings, self.port = settings, free_port()
        whole = merged(DEFAULTS | {"http": {"port": self.port}}, settings)
        self.config.write_text(json.dumps(whole))
        self.configured.append((time.time(), whole))
        self.gate_taints |= {gate["taint"]["key"] for gate in whole.get("gates", [])}
        if self.api:
            self.api.start(_ANY_RATE)

    def broken_promises(self, cluster):
        """What the independent checker makes of this test so far."""
        runs = self.client.accepted
        statuses = status_store.find_all(self.redis, [run.id for run in runs])
        declined = {
            run.id for run, s in zip(runs, statuses, strict=True) if s and (s.ended or s.code == "NodeUpdateFailing")
        }
        working = self.client.engine().controller and self.client.engine().workers
        accepted = {run.id: run.node for run in runs}
        facts = checker.Facts(
            self.configured, accepted, declined | self.client.lost, self.gate_taints, time.time() * bool(working)
        )
        facts.calls, facts.released, facts.not_made = self.far_end.calls, self.client.released, self.not_promised
        for rack in Rack.all:  # before the audit log, which then has the intent of every call
            facts.power |= {name: system.power for name, system in list(rack.bmcs.systems.items())}
            facts.power_calls += [call for call in list(rack.log) if call.at >= cluster.audited_since]
            facts.power_reports += [one for one in list(rack.reports) if one.at >= cluster.audited_since]
        return checker.check(cluster.audit(user=None), facts)

    def assert_promises(self, cluster):
        """Events trail the writes a little."""
        until(lambda: not self.broken_promises(cluster), lambda: "\n".join(map(str, self.broken_promises(cluster))), 10)

    def spawn(self, *arguments, env=None, program=None):
        self.tampered, env = True, env or {}
        command, options = [*arguments, "--config", self.config], {"env": self.env | env, "log": self.log}
        if program or "PYTHONPATH" in env:
            child = Child(arguments[0], [*(program or NODEMEND), *command], **options)
        else:
            child = forks.Forked(arguments[0], command, **options)
        self.children.append(child)
        return child

    def await_ready(self):
        pid = f"-{self.controller.process.pid}-"
        self.controller.wait_until(lambda: pid in self.client.engine().controller and self.client.fleet())
        self.worker.wait_until(lambda: self.client.engine().workers)

    def stop(self):
        """As by kill -9. The Lease goes too, to spare the next controller the wait."""
        self.tampered = True
        while self.children:
            self.children.pop().kill()
        self.redis.delete("nodemend:v1:workers", "nodemend:v1:leader")
        with suppress(NotFoundError):
            self.sandbox.control_plane.api.request("DELETE", LEASE)

    def clear(self):
        self.stop()
        self.settings = None
        if self.api:
            self.api.stop()
        self.redis.flushall()
        if self.api:
            self.api = Api(self, self.sandbox.folder, port=self.api.port).start(_ANY_RATE)
        self.client.accepted.clear()
        self.log.write_text("")
        with suppress(NotFoundError):
            self.sandbox.control_plane.api.request("DELETE", LEDGER)

    def keys(self):
        """Those in Redis, but for the API's own."""
        own = ("api", "lemons", "history-began", "nodemend:cluster") if self.api else ()
        return [key for key in self.redis.keys() if key.removeprefix("nodemend:v1:") not in own]  # noqa: SIM118

    def lose_redis(self):
        """Redis is killed and comes back empty."""
        self.tampered = True
        self.sandbox.redis.kill()
        self.sandbox.redis.start()
        self.sandbox.redis.wait_until(self.redis.ping)

    def cli(self, *arguments, stdin=None):
        return cli(*arguments, env=self.env, stdin=stdin)

    def submit(self, node, action="reboot", reason="", params=None, **policy):
        return self.client.submit(node.name, action, reason=reason, params=params, policy=policy or None)

    def reaches(self, node, **wanted):
        """Wait until the node's status has these values, and return it."""

        def found():
            run = self.client.status(node.name)
            return run if run and all(getattr(run, key) == value for key, value in wanted.items()) else None

        return until(found, lambda: f"wanted {wanted}, got {self.client.status(node.name)}")

    def publish(self, node, **fields):
        """Send a fatal XID 79 with these changes, and wait until the controller has acted on it."""
        self.client.publish(xid(node.name, **fields))
        self.await_intake()

    def await_intake(self):
        until(lambda: not any(map(self.redis.xlen, intake.streams())))

    def catch_up(self, cluster):
        """Returns once the controller has acted on every change to Nodes so far: for tests that it did nothing."""
        node = cluster.node()
        node.label({"nodemend.io/state": "stray"})
        until(lambda: "nodemend.io/state" not in node.labels)

    def get(self, path):
        return urllib3.request("GET", f"http://127.0.0.1:{self.port}{path}", retries=False)

    def metrics(self):
        """The samples of /metrics, by name and sorted label values."""
        families = text_string_to_metric_families(self.get("/metrics").data.decode())
        samples = (sample for family in families for sample in family.samples)
        return {(s.name, *(s.labels[key] for key in sorted(s.labels))): s.value for s in samples}
