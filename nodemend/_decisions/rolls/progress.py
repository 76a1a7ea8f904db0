"""How far each batch has come. It is in the ledger, where it outlasts Redis, the leader and terminated Nodes."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial

from nodemend._decisions.rolls import canaries
from nodemend._records.ledger import Place
from nodemend._records.memory import Outcome
from nodemend._records.reports import Gang
from nodemend._records.rolls import Interruption, Progress
from nodemend._records.run import Run
from nodemend._values.codes import Code

_NAMED = 100

Records = Callable[[str], tuple[Run | None, Sequence[Outcome]]]  # of a node, by its name


def follow(
    before: Mapping[str, Place],
    places: Mapping[str, Place],
    known: Mapping[str, Progress],
    records: Records,
    starting: Container[str],
) -> dict[str, Progress]:
    """The batches, once the ledger's places have gone from `before` to `places`.

    `starting` are the canaries that the PATCH of their admission could still start. Their records are from before it.
    """
    batches = dict(known)
    for uid, place in before.items():
        if place.batch in batches and (ended := _finished_at(place, places.get(uid), records)) is not None:
            old = batches[place.batch]
            took = max(ended - place.since, 0)
            batches[place.batch] = old.model_copy(update={"done": old.done + 1, "seconds": old.seconds + took})
    for batch, old in batches.items():
        if any(result != "passed" for result in old.canaries.values()):
            own = {place.node: place for place in places.values() if place.batch == batch}
            judge = partial(canaries.result, batch, old.action)
            results = {name: judge(was, *records(name), own.get(name)) for name, was in old.canaries.items()}
            results |= {name: was for name, was in old.canaries.items() if name in starting and name in own}
            batches[batch] = old.model_copy(update={"canaries": {n: result for n, result in results.items() if result}})
    return batches


def grown(progress: Progress, runs: int) -> Progress:
    """`runs` is how many it asks for now."""
    if progress.done + runs <= progress.size:
        return progress
    return progress.model_copy(update={"size": progress.done + runs})


def _finished_at(before: Place, after: Place | None, records: Records) -> float | None:
    if before.terminated is not None:
        return None
    if after:
        return after.terminated
    outcome = success(before, records)
    return outcome.ended if outcome else None


def success(place: Place, records: Records) -> Outcome | None:
    """Of the run for which the place was reserved."""
    _, outcomes = records(place.node)
    last = next((outcome for outcome in reversed(outcomes) if outcome.batch == place.batch), None)
    if last is None or last.ended < place.since:
        return None
    return last if last.state == "succeeded" or last.code == Code.VERIFIED else None


def has_noted(progress: Progress, gang: Gang) -> bool:
    return any((one.kind, one.name) == (gang.kind, gang.name) for one in progress.interrupted)


def interrupted(progress: Progress, gangs: Iterable[Gang]) -> Progress:
    for gang in gangs:
        if not has_noted(progress, gang):
            noted = Interruption(kind=gang.kind, name=gang.name, gpus=gang.gpus, nodes=gang.nodes)
            latest = [*progress.interrupted, noted][-_NAMED:]
            totals = {"gangs": progress.gangs + 1, "gpus": progress.gpus + gang.gpus}
            progress = progress.model_copy(update={"interrupted": latest, **totals})
    return progress


def ends_at(progress: Progress, queued: int, running: Sequence[float], width: int, now: float) -> float | None:
    """`running` has when each node that is under way began. Each takes as long as those done, `width` at a time."""
    if not (progress.done and width):
        return None
    each = progress.seconds / progress.done
    left = sorted(max(began + each - now, 0) for began in running)
    if not queued:
        return now + max(left, default=0)
    free_in = [0.0] * (width - len(left)) + left
    return now + free_in[(queued - 1) % width] + math.ceil(queued / width) * each
