"""Reads the API server's audit log."""

import json
import re
import time
from datetime import datetime

from tests.harness.timeouts import resolved
from tests.harness.waiting import until

_HEAD = re.compile(rb'\{"kind":"Event",.*?"auditID":"([^"]+)","stage":"(\w+)"')
_CUT_OFF_AFTER = 5  # seconds: the API server was killed or frozen, and will not log that request's end


def read(path, offset):
    """The requests in the order in which they ended.

    A write shows on watches, and so in the engine's status, before its end is logged. Its beginning is logged before
    it has any effect, so waiting for those under way makes the log as recent as anything that the test has seen.
    """
    begun, ended = _lines(path, offset)
    under_way = {id_: json.loads(line) for id_, line in begun.items() if id_ not in ended}
    given_up_at = {
        id_: datetime.fromisoformat(entry["stageTimestamp"]).timestamp() + _CUT_OFF_AFTER
        for id_, entry in under_way.items()
        if entry["verb"] != "watch"
    }

    def caught_up():
        nonlocal ended
        if all(id_ in ended or time.time() > at for id_, at in given_up_at.items()):
            return True
        _, ended = _lines(path, offset)
        return False

    until(caught_up)
    return resolved([json.loads(line) for line in ended.values()])


def _lines(path, offset):
    """Lines by request id: those that log a beginning, and the last one of each request that has been answered."""
    with path.open("rb") as log:
        log.seek(offset)
        *lines, _unfinished = log.read().split(b"\n")
    begun, ended = {}, {}
    for line in lines:
        if head := _HEAD.match(line):
            (begun if head[2] == b"RequestReceived" else ended)[head[1]] = line
    return begun, ended
