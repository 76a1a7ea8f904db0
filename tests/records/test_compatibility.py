"""What a release stored still opens, and what programs use of it is still there. `released/` has the samples."""

import dataclasses
import inspect
import json
import time
from importlib.metadata import entry_points
from typing import get_args, get_origin

import msgspec
import pytest
from pydantic import BaseModel
from typer.main import get_command

import nodemend
from nodemend import providers
from nodemend._cli.main import app
from nodemend._records import keys
from nodemend._records.base import UnreadableError, decode
from nodemend._records.faults import Faults
from nodemend._records.gates import GateRecord
from nodemend._records.intake import Input, Reply
from nodemend._records.ledger import Ledger
from nodemend._records.memory import Memory
from nodemend._records.reports import Fleet
from nodemend._records.run import Run
from nodemend._records.signal import signal_annotation
from nodemend._records.status import HealthEventEntry, OpenFault, Status
from nodemend._records.steps import StepCache, StepMessage, StepReport
from nodemend._store import metrics
from nodemend._text import rfc3339
from nodemend.config.policy import Policy
from nodemend.config.settings import Settings
from nodemend.providers import conformance
from nodemend.tasks.app import app as celery
from nodemend.workers import worker  # noqa: F401  (importing it registers every task)
from tests.harness.cluster import LEDGER
from tests.harness.paths import RELEASED
from tests.harness.waiting import until

IN_KUBERNETES = {
    "run": Run,
    "run-with-next": Run,
    "run-in-batches": Run,
    "memory": Memory,
    "faults": Faults,
    "gate": GateRecord,
    "ledger": Ledger,
}
IN_REDIS = {
    **{f"intake-{kind}": Input for kind in ("request", "command", "query", "events")},
    "status": Status,
    "reply": Reply,
    "fleet": Fleet,
    "open-faults": list[OpenFault],
    "heard": HealthEventEntry,
    "memo": StepCache,
    "report": StepReport,
    "ticket": StepMessage,
}


def sample(name):
    return json.loads((RELEASED / "v1" / f"{name}.json").read_text())


def holds(read, stored):
    """Everything that was stored is in what was read; a later release may add fields."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


def test_every_sample_is_opened_by_a_test():
    assert {path.stem for path in RELEASED.glob("v1/*.json")} == {*IN_KUBERNETES, *IN_REDIS, "signal"}


@pytest.mark.parametrize("name", IN_KUBERNETES)
def test_a_record_opens_whole_and_a_newer_one_is_refused(name):
    stored, model = sample(name), IN_KUBERNETES[name]

    assert holds(json.loads(decode(model, json.dumps(stored), name).encode()), stored)
    with pytest.raises(UnreadableError, match="newer nodemend"):
        decode(model, json.dumps(stored | {"version": 99}), name)


@pytest.mark.parametrize("name", IN_REDIS)
def test_a_message_opens_whole(name):
    stored = sample(name)

    assert holds(json.loads(msgspec.json.encode(msgspec.json.decode(json.dumps(stored), type=IN_REDIS[name]))), stored)


def test_the_signal_keeps_its_keys():
    run = Run.model_validate_json(json.dumps(sample("run")))

    assert holds(json.loads(signal_annotation(run, run.signal.boot_id)), sample("signal"))


def test_a_client_reads_the_released_keys(stopped):
    status, redis = sample("status"), stopped.redis
    redis.hset("nodemend:v1:runs", status["id"], json.dumps(status))
    redis.hset("nodemend:v1:latest", status["node"], status["id"])
    redis.zadd("nodemend:v1:ended", {status["id"]: status["ended"]})
    redis.hset("nodemend:v1:faults", status["node"], json.dumps(sample("open-faults")))
    redis.zadd(f"nodemend:v1:heard:{status['node']}", {json.dumps(sample("heard")): status["ended"]})
    redis.set("nodemend:v1:fleet", json.dumps(sample("fleet")))
    client, node = stopped.client, status["node"]

    assert [run.message for run in (client.status(node), *client.history())] == [status["message"]] * 2
    assert [fault.what for fault in client.faults(node)] == [fault["what"] for fault in sample("open-faults")]
    assert [event.what for event in client.events(node)] == [sample("heard")["what"]]
    assert client.fleet().paused == sample("fleet")["paused"]


def test_the_engine_finishes_a_run_that_a_release_began(stopped, cluster):
    node = cluster.node({"pool": "h100"})
    node.condition("GPUDriverReady", "True", lastHeartbeatTime=rfc3339(time.time()))
    stored = sample("run") | {"nodeUid": node.uid, "deadline": time.time() + 600}
    stored["demands"].pop("unverified")
    node.patch(metadata={"annotations": {keys.RUN: json.dumps(stored)}}, spec={"unschedulable": True})

    stopped.start()

    assert stopped.reaches(node, state="succeeded").id == stored["id"]
    assert (node.cordoned, node.marks, node.signals()) == (False, [], [])


def test_a_newer_ledger_admits_nothing_and_is_left_as_it_is(stopped, cluster):
    data, node = {"ledger.json": json.dumps({"version": 99})}, cluster.node()
    cluster.objects.create(LEDGER.rpartition("/")[0], {"metadata": {"name": "nodemend-ledger"}, "data": data})
    stopped.restart({})

    stopped.submit(node)

    message = stopped.reaches(node, code="LedgerUnavailable").message
    assert ("newer nodemend" in message, "delete it" in message) == (True, False)
    assert (node.cordoned, cluster.objects.get(LEDGER)["data"]) == (False, data)


@pytest.mark.settings(gates=[{"name": "gpu", "conditions": {"type": "Driver"}, "taint": {"key": "example.com/gpu"}}])
def test_a_node_with_a_newer_gate_is_left_alone(engine, cluster):
    node, newer = cluster.node(), json.dumps({"version": 99})
    until(lambda: node.taints)

    node.annotate({"nodemend.io/gate-gpu": newer})
    node.condition("Driver", "True")

    assert "newer nodemend" in engine.reaches(node, code="NewerRecord").message
    assert engine.submit(node).wait(45).code == "NewerRecord"
    assert not node.cordoned
    assert (node.taints, node.annotations["nodemend.io/gate-gpu"]) == (["example.com/gpu"], newer)


def test_a_worker_leaves_a_newer_message_alone_whatever_its_shape(engine):
    newer = json.dumps({"version": 99, "task": {"of": "another shape"}})

    with celery.connection_for_write(engine.sandbox.redis_url) as connection:
        celery.send_task("nodemend.drain", [json.loads(newer)], connection=connection)

    until(lambda: "format 99, from a newer nodemend" in engine.log.read_text())


def callable_lines(name, function):
    """A new parameter with a default adds a line; any other change to a signature also takes one away."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    yield f"python {name}({', '.join(one.name for one in parameters if one.default is one.empty)})"
    for place, one in enumerate(parameters):
        if one.default is not one.empty:
            yield f"python {name} {one.name}" + f" at {place}" * (one.kind is not one.KEYWORD_ONLY)


def python_lines(name, thing):
    yield f"python {name}"
    yield from (f"python {name} is a {base.__name__}" for base in thing.__mro__[1:-1] if issubclass(base, Exception))
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    for member in {*fields, *getattr(thing, "__struct_fields__", ()), *vars(thing)}:
        value = vars(thing).get(member)
        if inspect.isfunction(value) and (member[0] != "_" or (member, name) == ("__init__", "Client")):
            yield from callable_lines(f"{name}.{member}", value)
        elif member[0] != "_":
            yield f"python {name}.{member}"


def command_lines(command, path):
    yield f"command {path}"
    for one in command.params:
        yield from (f"command {path} {flag}" + " (required)" * one.required for flag in one.opts)
    for name, child in getattr(command, "commands", {}).items():
        yield from command_lines(child, f"{path} {name}")


def settings_keys(model, prefix=""):
    for name, field in model.model_fields.items():
        key, kind = prefix + (field.alias or name), field.annotation
        if is_model(kind) and kind is not Policy:  # a rule's policy has the keys of the top level
            yield from settings_keys(kind, f"{key}.")
            continue
        yield key
        if get_origin(kind) is list and is_model(item := get_args(kind)[0]):
            yield from settings_keys(item, f"{key}[].")


def is_model(kind):
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def surface():
    for module in (nodemend, providers):
        for name in module.__all__:
            yield from python_lines(name, getattr(module, name))
    yield from (f"python conformance.{name}" for name in conformance.__all__)
    for entry in entry_points(group="nodemend.provider_types"):
        yield from (f"provider {entry.name} {key}" for key in settings_keys(entry.load().Settings))
    yield from command_lines(get_command(app), "nodemend")
    yield from (f"setting {key}" for key in settings_keys(Settings))
    yield from (f"metric {metric.name} {','.join(metric.labels)}".strip() for metric in metrics.ALL)
    tasks = (task for name, task in celery.tasks.items() if name.startswith("nodemend."))
    yield from (f"task {task.name}({', '.join(inspect.signature(task.run).parameters)})" for task in tasks)


def test_the_public_surface_is_the_released_one():
    listed = {line for name in ("surface", "additions") for line in (RELEASED / f"{name}.txt").read_text().splitlines()}

    assert not listed - set(surface()), "programs rely on these"
    assert not set(surface()) - listed, "if these are meant to be public for good, add them to released/additions.txt"
