"""What a command says, and how it exits, once its runs are accepted."""

import time
from collections.abc import Sequence

from typer import Exit

from nodemend import Client, ForbiddenError, Run
from nodemend._cli import display, following, rolls, tables
from nodemend._cli.options import Format
from nodemend._text import count, some
from nodemend._values.codes import CALLED_OFF, Code

_FIRST_WORD_SECONDS = 3
_LISTED = 10


def conclude(client: Client, runs: list[Run], wait: bool, output: Format, batch: str | None = None) -> None:
    try:
        engine = client.engine()
    except ForbiddenError as error:
        print_runs(runs, output)
        display.warn(f"that was accepted, but cannot be followed: {error}")
        raise Exit(int(wait)) from None
    if problem := display.absent(engine):
        display.warn(problem)
    if batch:
        display.aside(f"batch {batch}: {count(len(runs), 'node')}; `nodemend cancel --batch {batch}` ends it")
    asked = {run.id for run in runs}
    if engine.controller:
        runs = _first_word(client, runs)
    if wait and runs:
        runs = following.wait(client, runs, output, batch, [run for run in runs if batch and run.id not in asked])
    short = [run for run in runs if _fell_short(run)]
    if output is Format.json or not (wait or len(runs) > _LISTED):
        print_runs(runs, output)
    elif len(runs) > 1:
        display.say(tables.tally(runs))
        print_runs([run for run in short if run.code != Code.CANCELLED], output)
    if batch:
        _conclude_roll(client, batch, runs, output, wait=wait)
    if short:
        raise Exit(1)


def _conclude_roll(client: Client, batch: str, runs: Sequence[Run], output: Format, *, wait: bool) -> None:
    skipped = {run.node for run in runs if run.code == Code.HAS_KERNEL}
    if skipped and (failed := [run.node for run in client.runs() if run.node in skipped and run.state == "failed"]):
        display.warn(
            f"skipped for their kernel, but still failed: {some(failed, 8)}; `nodemend status NODE` has the way on"
        )
    if not wait:
        return
    if output is Format.text and (roll := client.roll(batch)) and roll.interrupted:
        display.say(rolls.interrupted(roll, None))
    if stopped := following.stopped_by_canary(runs):
        display.warn(stopped.summary)
        raise Exit(1)


def print_runs(runs: Sequence[Run], output: Format) -> None:
    if output is Format.json:
        display.print_json([run.to_dict() for run in runs])
        return
    for run in runs:
        first, *others = run.message.split("\n")
        display.say("\n".join([f"{first} ({run.state}, run {run.id})", *others]))


def warn_if_unfit(runs: Sequence[Run]) -> None:
    for run in runs:
        if run.code == Code.RELEASED and run.details:
            display.warn("\n  ".join([f"warning: {run.node} was released, but fails these checks:", *run.details]))


def _first_word(client: Client, runs: list[Run]) -> list[Run]:
    """What the controller made of the requests, if it says so soon: a mistyped node should not look accepted."""
    deadline, asked = time.monotonic() + _FIRST_WORD_SECONDS, [run.id for run in runs]
    while any(run.code == Code.ACCEPTED for run in runs) and time.monotonic() < deadline:
        time.sleep(0.01 + len(runs) / 5000)
        runs = client.refresh(runs)
    for request_id, run in zip(asked, runs, strict=True):
        if request_id in run.notes:
            display.warn(f"{run.node}: {run.notes[request_id]}")
    return runs


def _fell_short(run: Run) -> bool:
    as_asked = run.state == "succeeded" or (run.state == "held" and run.code not in CALLED_OFF)
    return not (run.under_way or as_asked or run.code in (Code.DRY_RUN, Code.HAS_KERNEL))
