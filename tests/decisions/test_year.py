"""The replay of a fault trace, on traces small enough to work out by hand. A drain, a reboot and a burn-in take 50m."""

import json

import pytest

from benchmarks.year import __main__ as command
from benchmarks.year import tables, trace
from benchmarks.year.assumptions import Cure
from benchmarks.year.cases import Case
from benchmarks.year.replay import replay
from benchmarks.year.trace import Fault, Kind
from nodemend._decisions.admission.fleet_state import FleetState

RUN, BURN_IN = 50 / 60, 30 / 60  # hours


def fault(server, component, start, end):
    return Fault(server, Kind("Hardware Failure", component, "broken"), round(start * 3600), round(end * 3600))


def play(faults, on_failure="park", places=1, parked="10", cure=Cure.SHORT, nodes=20):
    return replay(faults, nodes, Case(cure, on_failure, places, parked))


FAN_THEN_GPU = [fault("a", "Fan", 1, 11), fault("b", "GPU", 3, 23)]


def test_with_hold_a_fault_waits_until_the_dead_machine_is_repaired_and_verified():
    figures = play(FAN_THEN_GPU, "hold")
    assert figures.waits == pytest.approx([0, 8 + BURN_IN])
    assert (figures.behind_dead, figures.tickets) == (1, 1)
    assert (figures.queued, figures.lost) == pytest.approx((8 + BURN_IN, BURN_IN))
    assert figures.saved == pytest.approx(12 - BURN_IN - RUN)
    assert (figures.exposed, figures.most_quarantined) == (0, 1)


def test_with_park_none_waits_and_a_parked_failure_is_one_ticket():
    figures = play(FAN_THEN_GPU)
    assert figures.waits == [0, 0]
    assert (figures.behind_dead, figures.tickets, figures.most_parked) == (0, 1, 1)
    assert (figures.lost, figures.saved) == pytest.approx((BURN_IN, 20 - RUN))


def test_past_max_parked_a_dead_machine_keeps_its_place_until_there_is_room():
    faults = [fault("a", "Fan", 0, 10), fault("b", "Fan", 1, 30), fault("c", "GPU", 3, 23)]
    figures = play(faults, parked="1")
    assert figures.waits == pytest.approx([0, 0, 7 + BURN_IN])
    assert (figures.behind_dead, figures.most_parked) == (1, 1)
    assert figures.tickets == 2  # b is told of as failed, and later as parked under the same id


def test_a_wait_behind_a_running_repair_is_not_behind_a_dead_machine():
    figures = play([fault("a", "GPU", 0, 10), fault("b", "GPU", 0, 10)])
    assert figures.waits == pytest.approx([0, RUN])
    assert (figures.behind_dead, figures.tickets) == (0, 0)


def test_the_engine_decides_who_is_admitted(monkeypatch):
    monkeypatch.setattr(FleetState, "capacity", 2)
    assert play(FAN_THEN_GPU, "hold", places=1).waits == [0, 0]


def test_past_max_quarantined_a_faulty_node_stays_in_service():
    faults = [fault("a", "Fan", 0, 10), fault("b", "Fan", 1, 5), fault("c", "Fan", 2, 4)]
    figures = play(faults, "hold", nodes=10)
    assert (figures.exposed, figures.most_quarantined) == (pytest.approx(2), 1)
    assert figures.tickets == 1  # the others ended in the queue


@pytest.mark.parametrize(
    ("cure", "component", "hours", "cured"),
    [
        (Cure.SHORT, "GPU", 24, True),
        (Cure.SHORT, "GPU", 25, False),
        (Cure.MOST, "GPU", 25, True),
        (Cure.MOST, "Fan", 2, False),
        (Cure.NOTHING, "GPU", 2, False),
    ],
)
def test_what_a_reboot_cures(cure, component, hours, cured):
    figures = play([fault("a", component, 0, hours)], cure=cure)
    expected = (0, 0, hours - RUN) if cured else (1, BURN_IN, 0)
    assert (figures.tickets, figures.lost, figures.saved) == pytest.approx(expected)


@pytest.mark.parametrize("on_failure", ["hold", "park"])
def test_a_machine_that_stays_down_comes_back_after_its_repair(on_failure):
    figures = play([fault("a", "Motherboard", 0, 10)], on_failure)
    assert (figures.tickets, figures.lost, figures.saved) == pytest.approx((1, BURN_IN, 0))


def test_a_fault_that_ends_during_the_drain_costs_nothing():
    figures = play([fault("a", "Fan", 1, 1), fault("b", "Fan", 2, 2.1)])
    assert (figures.tickets, figures.lost) == (0, 0)


def test_overlapping_faults_count_once_and_the_node_is_verified_after_the_last():
    faults = [fault("a", "Fan", 0, 10), fault("a", "NIC", 2, 3), fault("a", "Power Supply", 5, 20)]
    figures = play(faults)
    assert tables.trace_hours(faults) == 20
    assert (figures.tickets, figures.lost, figures.exposed) == pytest.approx((1, BURN_IN, 0))


def test_percentiles_are_by_nearest_rank():
    assert [tables.percentile(range(200, 0, -1), percent) for percent in (50, 99, 100)] == [100, 198, 200]


def event(kind, day, server="a"):
    fault_type = {"Level": "Hardware Failure", "Class": "Fan", "Desc": "broken"}
    return {"node_id": server, "event_time": day, "event_type": f"fault_{kind}", "fault_type": fault_type}


def test_a_trace_may_have_a_bom_and_crlf_and_any_order(tmp_path):
    text = json.dumps([event("end", 1.5), event("start", 1)], indent=2).replace("\n", "\r\n")
    (path := tmp_path / "trace.json").write_bytes(text.encode("utf-8-sig"))
    assert [vars(one) for one in trace.read(path)] == [vars(fault("a", "Fan", 24, 36))]


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (None, "cannot read .*: No such file"),
        (b"\xff\xfe[", "is not UTF-8"),
        (b"node,day", "is not JSON"),
        (b"", "is not JSON"),
        ({}, "Expected `array`"),
        ([], "has no faults"),
        ([{"node_id": "a"}], r"missing required field `event_time` - at `\$\[0\]`"),
        ([event("start", 1) | {"fault_type": {"Level": "x"}}], "missing required field `Class`"),
        ([event("begin", 1)], "Invalid enum value 'fault_begin'"),
        ([event("start", -1)], "event_time"),
        ([event("end", 1)], "the fault_end of 'broken' on 'a' at day 1.0 has no fault_start"),
        ([event("start", 1)], "has no fault_end"),
        ([event("start", 1), event("start", 2)], "at day 2.0 comes while the same fault is open"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(tmp_path, content, error):
    path = tmp_path / "trace.json"
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(trace.TraceError, match=error):
        trace.read(path)


@pytest.fixture
def two_faults(tmp_path):
    events = [event("start", 0), event("start", 0.5, "b"), event("end", 1, "b"), event("end", 2)]
    (path := tmp_path / "trace.json").write_text(json.dumps(events))
    return str(path)


def test_the_command_prints_the_tables_and_draws_the_plot(two_faults, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(command, "CASES", [Case(Cure.SHORT, "hold", 1), Case(Cure.SHORT, "park", 1, "10%")])
    command.main([two_faults, "--nodes", "20", "--plot", str(tmp_path / "year.png")])
    printed = capsys.readouterr().out
    assert "2 faults. By the trace, servers were down for 60 node-hours." in printed
    assert "| hold | 1 |  | 1 | 1 | 0 / 12 / 12 | 12 | 0.5 | 0 | 0 | 1 | 0 / 1 / 1 |" in printed
    assert "| park | 1 | 10% | 0 | 0 | 0 / 0 / 0 | 0 | 1 | 0 | 0 | 2 | 2 / 0 / 1 |" in printed
    assert (tmp_path / "year.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "error"),
    [(["--nodes", "1"], "the trace names 2 servers"), (["--plot", "missing/year.png"], "a directory that exists")],
)
def test_bad_options_are_refused_before_the_replay(two_faults, capsys, options, error):
    with pytest.raises(SystemExit, match="2"):
        command.main([two_faults, *options])
    assert error in capsys.readouterr().err


def test_the_report_of_a_replay_agrees_with_the_file_and_counts_an_overlap_once(tmp_path, capsys):
    spans = [("a", "GPU", 1, 3), ("a", "CPU", 2, 6), ("a", "GPU", 9, 9), ("b", "Fan", 2, 2.5)]
    events = [
        {
            "node_id": server,
            "event_time": day,
            "event_type": edge,
            "fault_type": {"Level": "", "Class": part, "Desc": part},
        }
        for server, part, *days in spans
        for edge, day in zip(("fault_start", "fault_end"), days, strict=True)
    ]
    (tmp_path / "trace.json").write_text(json.dumps(events))

    command.main([str(tmp_path / "trace.json"), "--nodes", "20", "--report"])

    assert "| The report | 4 | 2 | 5.50 |\n| The file | 4 | 2 | 5.50 |" in capsys.readouterr().out
