"""Our parsers on any input: each gives a value that can be used, or a refusal."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from nodemend import InvalidInputError
from nodemend._decisions import reconcile
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.result import Context
from nodemend._intake import alerts, documents, events
from nodemend._records import keys
from nodemend._records.base import UnreadableError
from nodemend._records.intake import HealthEvents, Input
from nodemend._records.objects import Node
from nodemend._values.selectors import matches, selector
from nodemend.config.settings import Settings
from nodemend.config.windows import Window, next_opening
from nodemend.providers._installed import catalog
from tests.decisions.test_state_machine import CONFIGURED, merge
from tests.harness.paths import RELEASED

SAMPLES = RELEASED / "v1"
NOON = datetime(2027, 1, 4, 12, tzinfo=UTC).timestamp()

texts = st.text(st.characters(exclude_categories=()), max_size=12)  # JSON can spell half of a surrogate pair
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    texts,
    st.sampled_from(
        ["gpu-7", "\ud800", "²", "9" * 5000, 10**30, "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00"]
    ),
)
fields = st.sampled_from(["events", "data", "healthEvent", "seconds", "nanos", "entityType", "entityValue"]) | texts
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(fields, inner, max_size=3), max_leaves=5
)
label_keys, label_values = (
    st.sampled_from(["a", "b", "in", "example.com/a"]),
    st.sampled_from(["", "x", "in", "7", "12"]),
)
label_sets = st.dictionaries(label_keys, label_values)


@given(st.text("ab7²/=!<>(), \n") | texts, label_sets)
def test_any_text_is_a_selector_or_is_refused(text, labels):
    try:
        kept = selector(text)
    except ValueError:
        return
    assert matches(kept, labels) is matches(text, labels)


@given(label_keys, st.lists(label_values, min_size=1), label_keys, label_sets)
def test_selectors_mean_what_they_say(key, listed, other, labels):
    value, among = labels.get(key), ", ".join(listed)

    assert matches(f"{key} in ({among})", labels) == (value in listed) != matches(f"{key} notin ({among})", labels)
    assert matches(f"{key}={listed[0]}", labels) == (value == listed[0]) != matches(f"{key} != {listed[0]}", labels)
    assert matches(f"{key}>7", labels) == (value == "12")
    assert matches(f"{key} in ({among}),!{other}", labels) == (value in listed and other not in labels)


DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
clocks = st.integers(0, 47).map(lambda half: f"{half // 2:02}:{half % 2 * 30:02}")


@given(
    st.lists(st.sampled_from(DAYS), min_size=1),
    st.lists(clocks, min_size=2, max_size=2, unique=True),
    st.sampled_from(["UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"]),
    st.integers(0, 366 * 96).map(lambda quarter: NOON + quarter * 900),
)
def test_a_window_is_open_when_the_wall_clock_says_so(days, times, zone, now):
    (start, end), zone = times, ZoneInfo(zone)
    window = Window(days=days, start=start, end=end).model_copy(update={"timezone": zone.key})
    opens, wall = next_opening([window], now), datetime.fromtimestamp(now, zone)

    if opens:
        assert now < opens.timestamp() <= now + 15 * 86_400
        assert next_opening([window], opens.timestamp()) is None
        assert next_opening([window], opens.timestamp() - 1) == opens
    if len({datetime.fromtimestamp(now + hours * 3600, zone).utcoffset() for hours in (-3, 3)}) == 1:
        today, yesterday, clock = DAYS[wall.weekday()] in days, DAYS[wall.weekday() - 1] in days, f"{wall:%H:%M}"
        overnight = (today and clock >= start) or (yesterday and clock < end)
        assert (opens is None) == (overnight if end < start else today and start <= clock < end)


@given(st.dictionaries(st.sampled_from(["days", "start", "end"]), st.text("0129:- apmfriun,[", max_size=7) | values))
def test_any_value_is_a_window_or_is_refused(fields):
    with suppress(ValidationError):
        assert Window.model_validate(fields).opening(NOON).timestamp() < NOON + 8 * 86_400


@st.composite
def damaged(draw, whole):
    """A valid document with one part, at any depth, replaced by any value or left out."""
    if not isinstance(whole, dict | list) or not whole or not draw(st.integers(0, 7)):
        return draw(scalars | values)
    copy, key = whole.copy(), draw(st.sampled_from(list(whole) if isinstance(whole, dict) else range(len(whole))))
    if draw(st.integers(0, 7)):
        copy[key] = draw(damaged(whole[key]))
    else:
        del copy[key]
    return copy


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_text())


def a_node(annotations=None):
    uid, state = sample("run")["nodeUid"], {"spec": {"unschedulable": True}}
    return msgspec.convert({"metadata": {"name": "gpu-7", "uid": uid, "annotations": annotations or {}}} | state, Node)


def plans_and_writes(node, inputs=()):
    result = reconcile.reconcile("gpu-7", node, inputs, Context(Settings.model_validate(CONFIGURED), catalog({}), NOON))
    if result.patch and (body := result.patch.body()):
        NodePatch(msgspec.convert(merge(msgspec.to_builtins(node), json.loads(msgspec.json.encode(body))), Node), NOON)


def reaches_the_node(found):
    entry = msgspec.json.encode(HealthEvents(id="", node="gpu-7", at=NOON, events=found))
    plans_and_writes(a_node(), [msgspec.json.decode(entry, type=Input)])


@settings(max_examples=300)
@given(damaged(sample("intake-events")["events"][0] | {"isHealthy": False}))
def test_any_json_gives_events_that_can_be_used_or_is_refused(document):
    try:
        found = events.parse_batch(documents.items(documents.parse_json(json.dumps(document).encode())))
    except InvalidInputError:
        return
    assert events.parse_batch(found) == found
    reaches_the_node(found)


ALERT = {"status": "firing", "labels": {"node": "gpu-7", "alertname": "Xid"}, "annotations": {"summary": "79"}}


@settings(max_examples=200)
@given(damaged({"alerts": [ALERT | {"startsAt": "2027-01-04T11:00:00Z", "endsAt": "0001-01-01T00:00:00Z"}]}))
def test_any_json_gives_alerts_that_can_be_used_or_is_refused(document):
    try:
        found = [one for one in alerts.parse_alerts(document, ["node"]) if not isinstance(one, events.Skipped)]
    except InvalidInputError:
        return
    reaches_the_node(found)


@given(st.binary() | st.text('{}[]:,"-&*!|%\n a1<\\').map(str.encode), st.sampled_from(["parse_json", "parse_yaml"]))
def test_any_bytes_give_events_or_are_refused(data, parser):
    with suppress(InvalidInputError):
        events.parse_batch(documents.items(getattr(documents, parser)(data)))


def annotation(key, name):
    text = st.text() | damaged(sample(name)).map(json.dumps)
    return st.fixed_dictionaries({key: text})


@settings(max_examples=400)
@given(
    annotation(keys.RUN, "run")
    | annotation(keys.MEMORY, "memory")
    | annotation(keys.FAULTS, "faults")
    | annotation(keys.GATE_PREFIX + "gpu", "gate")
)
def test_any_annotation_is_a_record_that_can_be_used_or_is_unreadable(annotations):
    with suppress(UnreadableError):
        NodePatch(a_node(annotations), NOON)
    plans_and_writes(a_node(annotations))
