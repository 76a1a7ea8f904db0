"""What `--dry-run` shows of a batch as a whole: its order, and what that costs."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from nodemend import Preview
from nodemend._cli.display import safe
from nodemend._cli.rolls import gang_line
from nodemend._text import colon, count
from nodemend._values.codes import Code

_NAMED = 16  # nodes in a line
_WARNINGS = 20


def lines(found: Sequence[Preview]) -> Iterator[Text]:
    ordered = sorted((one for one in found if one.turn), key=lambda one: one.turn or 0)
    if len(ordered) > 1 or any(one.interrupts or one.canary for one in ordered):
        yield Text("Order", "bold")
        yield from _order(ordered)
    gangs = [gang for one in ordered for gang in one.interrupts]
    if gangs:
        gpus = count(sum(gang.gpus for gang in gangs), "GPU")
        cramped = sum(not gang.room for gang in gangs)
        then = f"; there is no room elsewhere for {cramped}" if cramped else ""
        if any(one.code == Code.AWAITING_IDLE for one in ordered):
            then = f", unless they end within the limit{then}"
        yield Text(f"It would interrupt {count(len(gangs), 'gang')}, with {gpus}{then}.")
    down = [
        f"{owner} has no pod but on {one.node}, so it goes down meanwhile" for one in ordered for owner in one.goes_down
    ]
    yield from (Text(safe(f"warning: {text}"), "yellow") for text in down[:_WARNINGS])
    if down[_WARNINGS:]:
        yield Text(f"warning: so do {len(down) - _WARNINGS} more; -o json has them all", "yellow")


def _order(ordered: Sequence[Preview]) -> Iterator[Text]:
    width = 2 * len(str(len(ordered))) + 1
    for group in _groups(ordered):
        first, last = group[0], group[-1]
        turns = f"{first.turn}-{last.turn}" if last is not first else str(first.turn)
        names = ", ".join(one.node for one in group[:_NAMED])
        if group[_NAMED:]:
            names += f" and {len(group) - _NAMED} more"
        yield Text(safe(f"  {turns:<{width}}  {colon(names, '; '.join(_notes(first)))}"))
        for gang in first.interrupts:
            room = "there is room for it elsewhere" if gang.room else "no room elsewhere, so it waits for its nodes"
            yield Text(safe(f"  {'':<{width}}  - interrupts {gang_line(gang)}; {room}"), "" if gang.room else "yellow")


def _groups(ordered: Sequence[Preview]) -> list[list[Preview]]:
    groups: list[list[Preview]] = []
    for preview in ordered:
        if not groups or preview.interrupts or _notes(preview) != _notes(groups[-1][0]):
            groups.append([])
        groups[-1].append(preview)
    return groups


def _notes(preview: Preview) -> list[str]:
    notes = ["canary"] if preview.canary else []
    if not preview.gangs:
        notes.append("no gang")
    if preview.code == Code.AWAITING_IDLE:
        notes.append("only once idle, or at the limit")
    elif any(pod.fate == "wait" for pod in preview.pods):
        notes.append("the drain would wait for pods")
    return notes
