"""`--wait` and `--watch`: a live view on a terminal, plain lines in a pipe."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.live import Live

from nodemend import Client, Roll, Run
from nodemend._arguments import OUTAGE_SECONDS
from nodemend._cli import display, rolls, screens
from nodemend._cli.options import Format
from nodemend._errors import InvalidInputError, UnavailableError
from nodemend._values.codes import Code

_RETRY_SECONDS, _PAUSE_SECONDS_AT_MOST = 0.2, 5


def wait(client: Client, runs: list[Run], output: Format, batch: str | None, joined: Iterable[Run] = ()) -> list[Run]:
    """`joined` are those of the runs whose past is not this command's."""
    reported: Roll | None = None

    def look() -> list[Run]:
        """A failed run is looked at too: someone may retry it, or its node may reboot late."""
        nonlocal reported
        reported = client.roll(batch) if batch else None
        fresh = iter(client.refresh([run for run in runs if not run.ended]))
        runs[:] = [run if run.ended else next(fresh) for run in runs]
        for index, run in enumerate(runs):
            if batch and run.ended and run.state == "failed":
                retried = client.status(run.node)
                if retried and retried.batch == batch:
                    runs[index] = retried
        return runs

    def over() -> bool:
        return not any(run.under_way for run in runs) or stopped_by_canary(runs) is not None

    looks = _looks(client, look, over, runs[0].node if len(runs) == 1 and not batch else None)
    try:
        if output is Format.json:
            for _ in looks:
                pass
        else:
            _show(looks, lambda runs: screens.progress(runs, reported), lambda: reported, joined)
    except KeyboardInterrupt:
        how = f"--batch {batch}" if batch else " ".join(run.node for run in runs if run.under_way)
        display.warn(f"no longer waiting; the work goes on. To end it:\n  nodemend cancel {how}")
        raise
    return runs


def stopped_by_canary(runs: Sequence[Run]) -> Run | None:
    """One of the runs, if a failed canary holds all that have not ended."""
    left = [run for run in runs if run.under_way]
    return left[0] if left and all(run.code == Code.CANARY_FAILED for run in left) else None


def watch_batch(client: Client, batch: str, output: Format) -> None:
    reported: Roll | None = None

    def look() -> list[Run]:
        nonlocal reported
        reported = client.roll(batch)
        return runs_of(client, batch)

    looks, printed = _looks(client, look, lambda: False), None
    if output is Format.text:
        _show(looks, lambda runs: rolls.screen(batch, reported, runs), lambda: reported)
    for _ in looks:
        if reported and reported != printed:
            display.print_json((printed := reported).to_dict(), indent=None)


def runs_of(client: Client, batch: str) -> list[Run]:
    try:
        return list(client.batch(batch).runs)
    except InvalidInputError:  # all have ended
        return []


def watch(client: Client, node: str | None, output: Format) -> None:
    known: dict[str, Run] = {}

    def look() -> list[Run]:
        """A run that has ended shows once more, with its outcome."""
        runs = [client.status(node)] if node else client.runs()
        now = {run.id: run for run in runs if run}
        left = [known.pop(id_) for id_ in known.keys() - now.keys()]
        ended = [run.refresh() for run in left if not run.ended]
        known.update(now)
        return [*(run for run in ended if run.id not in now), *now.values()]

    def render(runs: Sequence[Run]) -> RenderableType:
        if node:
            return screens.node(node, runs[-1] if runs else None, client.faults(node), client.fleet())
        return screens.fleet(client.engine(), client.fleet(), runs)

    if output is Format.text:
        _show(_looks(client, look, lambda: False), render)
    printed: dict[str, Run] = {}
    for runs in _looks(client, look, lambda: False):
        for run in runs:
            if printed.get(run.id) != run:
                display.print_json(run.to_dict(), indent=None)
        printed = {run.id: run for run in runs}


def _show(
    looks: Iterator[list[Run]],
    render: Callable[[Sequence[Run]], RenderableType],
    roll: Callable[[], Roll | None] = lambda: None,
    joined: Iterable[Run] = (),
) -> None:
    if not display.out.is_terminal:
        lines, roll_lines = display.Lines(), rolls.Lines()
        for run in joined:
            lines.pass_over(run)
        for runs in looks:
            lines.show(runs)
            if reported := roll():
                roll_lines.show(reported)
        return
    with Live(console=display.out, auto_refresh=False) as live:
        for runs in looks:
            live.update(render(runs), refresh=True)


def _looks(
    client: Client, look: Callable[[], list[Run]], over: Callable[[], bool], node: str | None = None
) -> Iterator[list[Run]]:
    """One after each change. Bears with a restart of Redis or the API, and says when the engine goes away."""
    reached, said, changes = time.monotonic(), display.absent(client.engine()), client.changes(node)
    while True:
        began = time.monotonic()
        try:
            next(changes)
            began = time.monotonic()
            problem, runs, reached = display.absent(client.engine()), look(), time.monotonic()
            yield runs
        except UnavailableError as error:
            if time.monotonic() - reached > OUTAGE_SECONDS:
                raise
            problem, changes = f"{error}; trying again", client.changes(node)
            time.sleep(_RETRY_SECONDS)
        if over():
            return
        if problem and problem != said:
            display.warn(problem)
        said = problem
        time.sleep(min(2 * (time.monotonic() - began), _PAUSE_SECONDS_AT_MOST))  # a long queue takes a while to read
