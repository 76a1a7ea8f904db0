"""What a notification says: as a CloudEvent, as a message for a phone, and as part of a digest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from nodemend._advice import next_step
from nodemend._client.results import Run, run_from
from nodemend._records.notifications import Notification
from nodemend._records.status import FaultSummary, Status
from nodemend._text import clock, colon, count, printable, shorten, some, tail
from nodemend._values import phrases
from nodemend._wording import job_line, step_line

TEST = "test"

_HAPPENED = {
    "failed": "has failed its {action}",
    "held": "is held",
    "parked": "is parked",
    "succeeded": "has finished its {action}",
    "cancelled": "has had its {action} cancelled",
    "skipped": "was skipped",
    "queued": "waits for its {action}",
    "running": "has begun its {action}",
    "fenced": "is fenced",
    "escalated": "goes on to its next step",
    TEST: "is only a test",
}
_FLEET = {
    "paused": ("nodemend is paused", "`nodemend resume`"),
    "resumed": ("nodemend has resumed", None),
    "breaker_open": ("the breaker is open", "Check the detector and the network; `nodemend status` shows what waits."),
    "breaker_closed": ("the breaker has closed", None),
}
_FOR_A_LEMON = (
    "`nodemend history {node}` shows its runs. `nodemend drain {node}` takes it out for repair, and "
    "`nodemend verify {node}` returns it afterwards, with a fresh count."
)
_CHAT_BYTES = 1900  # Discord takes 2,000 characters
_LINE_BYTES, _OUTPUT_BYTES = 300, 600
_GROUPS_SHOWN, _NAMES_BYTES = 4, 800  # of a digest
# Whatever starts a tag, a link, a mention, an emphasis or an emoji in Slack's, Discord's or any other markup.
_MARKUP = re.compile(r"[<@*`~\[]|(?<![^\W_])_|_(?![^\W_])|\|(?=\|)|&(?=#?\w+;)|:(?=[a-z_+-]{2,}:)")
_FULL_WIDTH = 0xFEE0  # from an ASCII character to its twin, which no markup knows


class Message(NamedTuple):
    title: str
    body: str


@dataclass(frozen=True)
class Composer:
    cluster: str  # its identity
    cluster_name: str | None

    def cloud_event(self, notification: Notification) -> dict[str, Any]:
        status, run = notification.status, _run(notification)
        about = run or notification.lemon
        data = {
            "cluster": self.cluster_name,
            "node": about and about.node,
            "pool": run.pool if run else notification.pool or None,
            "title": self._title(notification),
            "text": "\n".join(_lines(notification)),
            "next": _next(notification),
            "faults": msgspec.to_builtins(status.faults if status else ()),
            "run": run and run.to_dict(),
        }
        if notification.lemon:
            data["lemon"] = notification.lemon.to_dict()
        event = {
            "specversion": "1.0",
            "id": notification.id,
            "source": f"/nodemend/{self.cluster}",
            "type": f"io.nodemend.{notification.event}",
            "time": datetime.fromtimestamp(notification.at, UTC).isoformat().replace("+00:00", "Z"),
            "datacontenttype": "application/json",
            "data": data,
        }
        return event | ({"subject": about.node} if about else {})

    def chat(self, notifications: Sequence[Notification]) -> Message:
        """One in full, or a digest of many."""
        if len(notifications) == 1:
            title, lines = self._title(notifications[0]), _lines(notifications[0])
        else:
            numbers = Counter(one.event for one in notifications).most_common()
            title = colon(self.cluster_name or "", ", ".join(f"{number} {event}" for event, number in numbers))
            lines = _digest(notifications)
        return Message(title, shorten(as_text("\n".join(lines)), _CHAT_BYTES))

    def _title(self, notification: Notification) -> str:
        """It has only names, and words of our own."""
        if run := _run(notification):
            what = f"{run.node} {_HAPPENED.get(notification.event, notification.event).format(action=run.action)}"
        elif notification.lemon:
            what = f"{notification.lemon.node} is a lemon"
        else:
            what = _FLEET.get(notification.event, (notification.event,))[0]
            what += f" in the pool {notification.pool}" if notification.pool else ""
        return colon(self.cluster_name or "", what)


def as_text(text: str) -> str:
    """Some services read markup whatever they are told. Unicode's NFKC gives the original back."""
    return _MARKUP.sub(lambda found: chr(ord(found[0]) + _FULL_WIDTH), text)


def _run(notification: Notification) -> Run | None:
    return run_from(notification.status, None) if notification.status else None


def _next(notification: Notification) -> str | None:
    if run := _run(notification):
        return next_step(run) or f"`nodemend status {run.node}` shows how the node stands now."
    if notification.lemon:
        return _FOR_A_LEMON.format(node=notification.lemon.node)
    return _FLEET.get(notification.event, ("", None))[1]


def _lines(notification: Notification) -> Iterator[str]:
    """What matters most comes first, since a pager may cut the rest."""
    status, run, then = notification.status, _run(notification), _next(notification)
    if not (status and run):
        yield printable(notification.text)
        yield from [_line("Next", _unquoted(then))] if then else ()
        return
    yield f"Node: {run.node}, in the pool {run.pool}, at {_dated(notification.at)}"
    yield from (_line("Fault", fault) for fault in _faults(status))
    yield _line("Why", colon(run.code, _why(run)))
    yield f"Next: {_unquoted(then or '')}"
    if not any(job.output for job in run.jobs):  # else they repeat the lines below
        yield from (_line("-", _unquoted(detail), " ") for detail in run.details[:3])
    for number, step in enumerate(run.steps, 1):
        yield _line(f"Step {number}", step_line(step).partition(f"; {phrases.LAST_LINES}")[0], size=120)
    yield from _jobs(run)
    yield _line("Run", f"{run.id}, a {run.action} asked by {run.requested_by}")


def _why(run: Run) -> str:
    """Without the commands at its end, which the advice gives in full."""
    return _unquoted(run.summary.rpartition(phrases.STAYS_CORDONED)[0] or run.summary)


def _cause(status: Status) -> str:
    return status.parked_for or status.code


def _faults(status: Status) -> list[str]:
    """A person's request has only its reason."""
    return [_fault(fault) for fault in status.faults] or [status.reason] * bool(status.reason)


def _fault(fault: FaultSummary) -> str:
    return ", ".join([fault.what, *(entity for entity in fault.entities if entity not in fault.what)])


def _jobs(run: Run) -> Iterator[str]:
    """The last Job, with its last lines, after those whose logs a vendor will ask for."""
    for job in run.jobs:
        if job is run.jobs[-1] or job.stage == "before_jobs":
            yield _line("Job", job_line(job))
            if job.output and job is run.jobs[-1]:
                yield from (
                    f"\N{BOX DRAWINGS LIGHT VERTICAL} {one}" for one in tail(job.output, _OUTPUT_BYTES).split("\n")
                )
            if job.logs:
                yield _line("Logs", job.logs)


def _digest(notifications: Sequence[Notification]) -> Iterator[str]:
    groups: dict[tuple[str, str], list[Notification]] = defaultdict(list)
    for one in notifications:
        if not one.lemon:
            groups[one.event, _cause(one.status) if one.status else one.pool].append(one)
    of_the_fleet = sorted((group for group in groups.values() if not group[0].status), key=lambda group: group[-1].at)
    of_runs = sorted((group for group in groups.values() if group[0].status), key=len, reverse=True)
    first, last = min(one.at for one in notifications), max(one.at for one in notifications)
    yield f"From {_dated(first)} to {clock(last, first)}. 'nodemend status --all' shows how they stand now."
    yield from (_line(colon(group[-1].event, group[-1].pool), group[-1].text) for group in of_the_fleet)
    if lemons := {one.lemon.node for one in notifications if one.lemon}:
        yield _line("Lemons", some(lemons, 10))
    for group in (shown := of_runs[:_GROUPS_SHOWN]):
        yield from _group(group, _NAMES_BYTES // len(shown))
    if rest := [one.status.node for group in of_runs[_GROUPS_SHOWN:] for one in group if one.status]:
        yield f"And {count(len(rest), 'other')}: {some(set(rest), 5)}"


def _group(group: list[Notification], room: int) -> Iterator[str]:
    last = group[-1]
    assert last.status is not None
    run = run_from(last.status, None)
    names = {one.status.node for one in group if one.status}
    yield f"{len(group)} {last.event} ({_cause(last.status)}): {some(names, max(room // (len(run.node) + 2), 1))}"
    yield _line(f"- {run.node}", "; ".join([*_faults(last.status)[:1], _why(run)]), size=160)
    yield _line("- Next", _unquoted(_next(last) or ""), size=160)


def _line(label: str, text: str, between: str = ": ", size: int = _LINE_BYTES) -> str:
    return label + between + shorten(printable(text), size)


def _dated(moment: float) -> str:
    """A message may arrive, or be read, days later."""
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%d %H:%M UTC")


def _unquoted(text: str) -> str:
    return text.replace("`", "'")
