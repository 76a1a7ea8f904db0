"""What `--wait` prints in a pipe, from what it sees at each look."""

import time

import pytest

from nodemend._cli.display import Lines
from nodemend._client.results import run_from
from nodemend._records.status import Status, TimelineItem
from nodemend.workers.controller import run_status

STEPS = [("running", "verify", "Verifying"), ("running", "restore", "Restoring"), ("succeeded", None, "Succeeded")]


def status(timeline, step, **fields):
    state, stage, code = step
    fields |= {"state": state, "stage": stage, "code": code, "message": code, "timeline": timeline}
    return Status(id="r", node="a", action="reboot", created=1, **fields)


@pytest.mark.parametrize("looks", [[1, 2, 3], [3], [2, 2, 3, 3], [2, 1, 3]], ids=["each", "late", "twice", "failover"])
@pytest.mark.parametrize("times", [[10, 11, 12], [10, 11, 11], [10, 12, 11], [7200, 3600, 3601]], ids=str)
def test_every_step_is_printed_once_whatever_its_time(times, looks, capsys):
    timeline = [TimelineItem(at, *step, step[2]) for at, step in zip(times, STEPS, strict=True)]
    lines = Lines()

    for seen in looks:
        lines.show([run_from(status(timeline[:seen], STEPS[seen - 1]), None)])

    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()] == [code for *_, code in STEPS]


def test_a_timeline_stays_in_order_when_the_controller_sees_a_step_after_the_run_has_ended():
    ended = time.time() - 60
    timeline = run_status._extended([], status([], STEPS[1]))

    restoring, end = run_status._extended(timeline, status([], STEPS[2], ended=ended))

    assert restoring.at <= end.at
    assert [item.at for item in run_status._extended([], status([], STEPS[2], ended=ended))] == [ended]
