"""Each value is written with the lowest version that holds it, and nothing new can slip into version 1."""

import json
from typing import Annotated, Literal, get_args, get_origin

import msgspec
import pytest

from nodemend._records import snapshots, versions
from nodemend._records.base import Record, UnreadableError, decode
from nodemend._records.explanations import MESSAGE_BYTES, explanation, parts_of_older
from nodemend._records.faults import Faults
from nodemend._records.gates import GateRecord
from nodemend._records.memory import Memory
from nodemend._records.run import Run
from nodemend._records.versions import Since
from nodemend._store import intake
from nodemend.config import contract, gates, policy, rules
from tests.records.test_compatibility import sample

SETTINGS = {
    snapshots.Policy: policy.Policy(drain={"wait_for": [{}]}),
    snapshots.Contract: contract.Contract(),
    snapshots.ConditionMatch: rules.ConditionMatch(type="Ready"),
    snapshots.GateCondition: gates.GateCondition(type="Ready"),
    snapshots.GateTaint: gates.GateTaint(key="gpu"),
}


class Drain(snapshots.Drain):
    skip: Annotated[list[str], Since(2)] = []


class Grown(Record):
    drains: dict[str, list[Drain | None]] = {}
    harmless: int = 0
    later: Annotated[bool, Since(3)] = True


class Message(msgspec.Struct):
    canary: Annotated[list[int], Since(2)] = []


@pytest.mark.parametrize(
    ("value", "version"),
    [
        (Grown(), 1),
        (Grown(harmless=1, drains={"a": [Drain(timeout="1m"), None]}), 1),
        (Grown(drains={"a": [None, Drain(skip=["x"])]}), 2),
        (Grown(later=False), 3),
        (Grown(version=3), 1),
    ],
)
def test_a_record_has_the_version_of_what_it_uses(value, version):
    text = value.encode()

    assert (json.loads(text)["version"], "skip" in text) == (version, version == 2)
    assert decode(Grown, text, "it") == value


def test_a_release_reads_up_to_its_highest_mark():
    assert (versions.newest(Grown), versions.newest(Message)) == (3, 2)
    with pytest.raises(UnreadableError, match="format 4, from a newer nodemend"):
        decode(Grown, '{"version": 4, "drains": 7}', "it")


def test_messages_and_overrides_have_versions_too():
    assert [versions.needed(one) for one in (Message(), Message([1]))] == [1, 2]
    assert [versions.needed_for_keys(Drain, one) for one in ({"timeout": "1m"}, {"skip": []})] == [1, 2]


def shape(value):
    if isinstance(value, dict):
        return {key: shape(one) for key, one in value.items() if key not in ("params", "allocatable", "labels")}
    return [shape(one) for one in value[:1]] if isinstance(value, list) else None


@pytest.mark.parametrize("kind", SETTINGS, ids=lambda kind: kind.__name__)
def test_a_snapshot_has_every_key_of_its_settings(kind):
    def keys(model):
        values = {name: value[0] if isinstance(value, list) and value else value for name, value in model}
        return {name: keys(value) if hasattr(value, "model_dump") else None for name, value in values.items()}

    assert keys(kind.of(SETTINGS[kind])) == keys(SETTINGS[kind]), "add the key to _records/snapshots.py, with Since"


@pytest.mark.parametrize("kind", SETTINGS, ids=lambda kind: kind.__name__)
def test_default_settings_are_stored_with_the_keys_of_version_1_alone(kind):
    run = sample("run")
    released = [run["policy"], run["label"], run["gates"]["gpu"][0], sample("gate")["taint"]]
    written = kind.of(SETTINGS[kind]).model_dump(mode="json")

    assert shape(written) in map(shape, released), "version 1 calls any other key corrupt: mark it with Since"


def test_version_1_has_no_choice_that_the_release_lacks():
    """The release calls any other value corrupt. A new one needs a higher version, from a marked field or a stage."""

    def choices(annotation):
        if get_origin(annotation) is Literal:
            yield " ".join(get_args(annotation))
        for part in get_args(annotation):
            yield from choices(part)

    seen, unseen, found = set(), [Run, Memory, Faults, GateRecord], set()
    while unseen:
        seen.add(kind := unseen.pop())
        for field in (field for field in versions.fields(kind) if field.since == 1):
            found.update(choices(kind.model_fields[field.name].annotation))
            unseen += set(field.types) - seen

    assert found == {
        *("cordon drain reboot terminate", "queued running held failed parked", "person binding unverified"),
        *("ours theirs", "fail force continue", "fail continue", "boot_id label_removed", "True False Unknown"),
        *("applied adopted", "NoSchedule PreferNoSchedule NoExecute"),
    }


def test_a_key_that_a_later_release_added_does_not_make_a_record_corrupt():
    stored = sample("run")
    for part in (stored, stored["policy"], stored["policy"]["drain"], stored["label"], stored["gates"]["gpu"][0]):
        part["later"] = True

    assert decode(Run, json.dumps(stored), "it") == decode(Run, json.dumps(sample("run")), "it")


@pytest.mark.parametrize(("page_size", "taken"), [(3, "9-0 10-0 10-1 11-0"), (2, "9-0 10-0 10-1")])
def test_inputs_of_two_versions_are_taken_in_the_order_of_their_arrival(page_size, taken):
    pages = {intake.stream(1): [("10-0", {}), ("11-0", {})], intake.stream(2): [("9-0", {}), ("10-1", {})]}

    assert [entry_id.id for entry_id, _ in intake.in_order(pages, page_size)] == taken.split()


@pytest.mark.parametrize("details", [[], ["one", "two"], ["é" * 400] * 3, ["x"] * 900], ids=len)
@pytest.mark.parametrize("summary", ["blocked", "ü" * 2000], ids=len)
def test_a_message_fits_into_an_event_and_is_made_of_its_parts(summary, details):
    why = explanation("gpu-7", summary, details)

    assert len(why.message.encode()) <= MESSAGE_BYTES
    assert why.message == "\n  ".join([f"gpu-7: {why.summary}", *(why.details or ())])
    assert parts_of_older("gpu-7", why.message) == (why.summary, why.details or ())
