"""The parsers for durations, names, selectors and quantities."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodemend._text import shorten, some
from nodemend._values.durations import format_duration, parse_duration
from nodemend._values.names import as_label_value, label_value
from nodemend._values.quantities import nodes_allowed, parse_quantity
from nodemend._values.selectors import implies, matches, satisfiable, selector


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1h 30m", 5400), ("1.5H", 5400), ("250ms", 0.25), (0, 0)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "-5s", "5 minutes", "1h30", "400d", "\u0661s", None, True])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@given(st.text("0123456789.smhdSeE+-_ ", max_size=12) | st.text(max_size=12))
def test_any_text_is_a_duration_that_can_be_stored_or_is_refused(text):
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        assert "duration" in str(error)  # noqa: PT017
    else:
        assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, abs=0.001)


@given(st.integers(0, 365 * 86_400_000))
def test_a_duration_survives_being_stored(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == milliseconds / 1000


@given(st.text(max_size=200))
def test_any_text_makes_a_valid_label_value(text):
    assert label_value(as_label_value(text))


@given(st.text(), st.integers(4, 40))
def test_shorten_counts_bytes(text, size):
    assert len(shorten(text, size).encode()) <= size


def test_some_names():
    assert [some(names) for names in ("", "a", "ba", "cba", "abcdefgh")] == [
        *("", "a", "a and b", "a, b and c", "a, b and 6 more")
    ]


@pytest.mark.parametrize(("limit", "managed", "allowed"), [("10%", 3, 1), ("7%", 100, 7), ("0%", 9, 0), ("4", 1, 4)])
def test_a_percentage_rounds_up(limit, managed, allowed):
    assert nodes_allowed(limit, managed) == allowed


def test_quantities_compare_across_units():
    assert parse_quantity("1Gi") == parse_quantity("1048576Ki") > parse_quantity("1G") == parse_quantity("1e9")
    assert parse_quantity("7500m") < parse_quantity("8")


def test_selectors_agree_with_the_api_server(cluster):
    ours = f"test={cluster.namespace}"
    sets = [{"pool": "h100", "gpus": "8"}, {"pool": "cpu", "gpus": "none"}, {"pool": ""}, {}]
    nodes = [cluster.node({"test": cluster.namespace, **labels}) for labels in sets]
    selectors = ["pool=h100", "pool == cpu", "pool!=cpu", "pool=", "pool", "! pool", "gpus>4", "gpus<4"]
    selectors += ["pool in (h100, cpu),gpus", "pool notin (cpu)", "pool in ()"]

    for text in selectors:
        theirs = cluster.objects.items("/api/v1/nodes", labelSelector=f"{ours},{text}")
        matched = {node.name for node in nodes if matches(text, node.labels)}
        assert matched == {node["metadata"]["name"] for node in theirs}, text


@pytest.mark.parametrize("text", ["a=b=c", "a in b", "a,", "!a=b", "a=b c", "a>x", "=b", "a in (b", "a/b/c"])
def test_what_is_no_selector(text):
    with pytest.raises(ValueError, match=r"is not a|needs a whole number"):
        selector(text)


TERMS = ["a", "!a", "a=x", "a=2", "a!=x", "a in (x,y)", "a notin (x,2)", "a>1", "a<3", "a>3", "b=x", "!b"]
VALUES = ["x", "y", "z", *"012345"]
LABEL_SETS = [a | b for a in [{}, *({"a": value} for value in VALUES)] for b in ({}, {"b": "x"}, {"b": "y"})]
selectors = st.lists(st.sampled_from(TERMS), max_size=3).map(",".join)


@given(selectors, selectors)
def test_reasoning_about_selectors_agrees_with_trying_all_labels(one, other):
    results = [matches(other, labels) for labels in LABEL_SETS if matches(one, labels)]

    assert satisfiable(one, other) == any(results)
    assert implies(one, other) == all(results) or not results
