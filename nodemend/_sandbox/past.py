"""A month of history that never happened. Every run, cause and entry of the audit in it says that it is simulated."""

import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from nodemend._history import audit, machines, runs
from nodemend._history.database import Database
from nodemend._records.explanations import explanation
from nodemend._records.journal import FAULT, PLANNED, REBOOT, VERIFY, AuditRecord, FaultState, NodeState
from nodemend._records.reports import Step
from nodemend._records.status import Status, TimelineItem
from nodemend._sandbox.fleet import Member
from nodemend._values.codes import Code

SIMULATED = "simulated"
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_DAYS, _EPISODES_AT_MOST, _ROLLED_AT_MOST = 30, 900, 200


class _Kind(NamedTuple):
    cause: str
    weight: int
    method: str
    to_a_technician: float  # the share that no reboot cures


_KINDS = (
    _Kind("XID 79", 30, "power_cycle", 0.1),
    _Kind("XID 119", 22, "restart", 0.02),
    _Kind("Ready=Unknown", 16, "power_cycle", 0.15),
    _Kind("XID 48", 12, "restart", 0.5),
    _Kind("InfiniBand link down", 12, "restart", 0.3),
    _Kind("XID 74", 8, "power_cycle", 0.3),
)


class _Episode(NamedTuple):
    began: float
    member: Member
    kind: _Kind | None  # None for planned work
    minutes: float  # until it has been rebooted and tested
    repair_hours: float  # that a technician then takes; 0 if none is needed


def write(url: str, cluster: str, members: Sequence[Member]) -> None:
    """Into a new database, before the API opens it."""
    dice, began = random.Random(len(members)), time.time() - _DAYS * _DAY
    with closing(Database(url)) as database:
        database.migrate(cluster, began)
        with database.writing() as connection:
            for member in members:
                machines.apply(connection, _in_service(member, began), began)
            for episode in sorted(_episodes(members, began, dice), key=lambda one: one.began):
                _record(connection, episode, f"{dice.getrandbits(48):012x}", began)


def _episodes(members: Sequence[Member], began: float, dice: random.Random) -> Iterator[_Episode]:
    """A node has at most one in any three days, so none overlap. A few have enough faults to be lemons."""
    rolled = [member for member in members if member.pool == "h100"][:_ROLLED_AT_MOST]
    for turn, member in enumerate(rolled):
        yield _Episode(began + 15 * _DAY + turn // 4 * 25 * _MINUTE, member, None, dice.uniform(12, 24), 0)
    faults = Counter(dice.sample([*members, *members], min(len(members) * 3 // 4, _EPISODES_AT_MOST)))
    lemons = dice.sample(members, len(members) // 600 + 2)
    for member, number in (dict(faults) | dict.fromkeys(lemons, 4)).items():
        turns = [3, 6, 9, 12, 18, 21, 24, 27] if member in rolled or member in lemons else list(range(0, _DAYS, 3))
        for day in dice.sample(turns, number):
            [kind] = dice.choices(_KINDS, [one.weight for one in _KINDS])
            broken = member not in lemons and dice.random() < kind.to_a_technician
            start = began + (day + dice.uniform(0.01, 2.4)) * _DAY
            yield _Episode(start, member, kind, dice.uniform(20, 90), dice.uniform(3, 11) if broken else 0)


def _record(connection: Connection, episode: _Episode, run_id: str, began: float) -> None:
    member, kind, tested = episode.member, episode.kind, episode.began + episode.minutes * _MINUTE
    ended, out = tested + episode.repair_hours * _HOUR, _in_service(member, episode.began)
    if kind:
        cause = f"{kind.cause} ({SIMULATED})"
        fault = FaultState(run_id, cause, cause, episode.began)
        out = replace(out, out_for=FAULT, faults=(fault,), step=f"{kind.method} by bmc")
    states = [out if kind else replace(out, out_for=PLANNED)]
    if episode.repair_hours:
        states.append(replace(out, at=tested, awaits_person=True))
    cure = VERIFY if episode.repair_hours else REBOOT
    states.append(replace(_in_service(member, ended), ended_at=ended, ended_by=cure))
    for state in states:
        machines.apply(connection, state, began)
    status = _run(episode, run_id, tested, ended)
    runs.store(connection, [status], lambda _: member.pool)
    if episode.repair_hours or not kind:
        entry = AuditRecord(id=run_id, at=episode.began, user=SIMULATED, action="reboot", node=member.name, run=run_id)
        entry = replace(entry, reason=status.reason, answer="accepted")
        if kind:
            entry = replace(entry, at=ended, action="verify", reason=f"{SIMULATED}: repaired", answer="done")
        audit.store(connection, [(entry, False)], lambda _: member.pool)


def _run(episode: _Episode, run_id: str, tested: float, ended: float) -> Status:
    name, method = episode.member.name, episode.kind.method if episode.kind else "restart"

    def item(share: float, state: str, stage: str | None, code: Code, text: str) -> TimelineItem:
        at = episode.began + share * (tested - episode.began)
        return TimelineItem(at, state, stage, code, *explanation(name, f"{SIMULATED}: {text}"))

    timeline = [
        item(0, "running", "drain", Code.DRAINING, "evicting pods"),
        item(0.3, "running", "remediate", Code.REMEDIATING, f"{method} by bmc"),
        item(0.7, "running", "verify", Code.VERIFYING, "rebooted; checking its health"),
    ]
    if episode.repair_hours:
        timeline.append(item(1, "parked", "verify", Code.FAULT_AFTER_REBOOT, "the fault is back after the reboot"))
        timeline.append(replace(item(1, "failed", "verify", Code.VERIFIED, "repaired by hand, and verified"), at=ended))
    else:
        timeline.append(item(1, "succeeded", None, Code.REMEDIATION_SUCCEEDED, "rebooted and back in service"))
    last, result = timeline[-1], "failed_verify" if episode.repair_hours else "succeeded"
    return Status(
        **{field: getattr(last, field) for field in ("state", "stage", "code", "message", "summary")},
        id=run_id,
        node=name,
        node_uid=episode.member.uid,
        action="reboot",
        reason=f"{SIMULATED}: {episode.kind.cause if episode.kind else 'new driver'}",
        by=SIMULATED,
        created=episode.began,
        ended=ended,
        timeline=timeline,
        steps=(Step(provider="bmc", method=method, timeout=1800, result=result),),
    )


def _in_service(member: Member, at: float) -> NodeState:
    return NodeState(uid=member.uid, node=member.name, at=at, pool=member.pool, gpus=8, system_uuid=member.system_uuid)
