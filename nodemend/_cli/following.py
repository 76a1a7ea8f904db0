"""`--wait` and `--watch`: a live view on a terminal, plain lines in a pipe."""

import time
from collections.abc import Callable, Iterator, Sequence

from rich.console import RenderableType
from rich.live import Live

from nodemend._cli import display
from nodemend._cli.options import Format
from nodemend._client import Client, Run
from nodemend._errors import UnavailableError

_LOOK_SECONDS = 0.1
_OUTAGE_SECONDS = 60


def wait(client: Client, runs: list[Run], output: Format) -> list[Run]:
    def look() -> list[Run]:
        runs[:] = [run.refresh() if run.under_way else run for run in runs]
        return runs

    def over() -> bool:
        return not any(run.under_way for run in runs)

    try:
        if output is Format.json:
            for _ in _looks(client, look, over):
                pass
        else:
            _show(_looks(client, look, over), display.runs_table)
    except KeyboardInterrupt:
        display.warn("no longer waiting; the runs go on (`nodemend cancel` ends them)")
        raise
    return runs


def watch(client: Client, node: str | None, output: Format) -> None:
    known: dict[str, Run] = {}

    def look() -> list[Run]:
        """A run that has ended shows once more, with its outcome."""
        now = {run.id: run for run in (filter(None, [client.status(node)]) if node else client.runs())}
        left = [known.pop(id_) for id_ in known.keys() - now.keys()]
        ended = [run.refresh() for run in left if not run.ended]
        known.update(now)
        return [*(run for run in ended if run.id not in now), *now.values()]

    def render(runs: Sequence[Run]) -> RenderableType:
        if node:
            return display.details(runs[-1]) if runs else f"{node}: no run on record"
        return display.overview(client.engine(), runs)

    if output is Format.text:
        _show(_looks(client, look, lambda: False), render)
    printed: dict[str, Run] = {}
    for runs in _looks(client, look, lambda: False):
        for run in runs:
            if printed.get(run.id) != run:
                display.print_json(run.to_dict(), indent=None)
        printed = {run.id: run for run in runs}


def _show(looks: Iterator[list[Run]], render: Callable[[Sequence[Run]], RenderableType]) -> None:
    if not display.out.is_terminal:
        lines = display.Lines()
        for runs in looks:
            lines.show(runs)
        return
    with Live(console=display.out, auto_refresh=False) as live:
        for runs in looks:
            live.update(render(runs), refresh=True)


def _looks(client: Client, look: Callable[[], list[Run]], over: Callable[[], bool]) -> Iterator[list[Run]]:
    """Bears with a restart of Redis, and says when the engine goes away."""
    heard, said = time.monotonic(), display.absent(client.engine())
    while True:
        try:
            runs, problem, heard = look(), display.absent(client.engine()), time.monotonic()
            yield runs
        except UnavailableError as error:
            if time.monotonic() - heard > _OUTAGE_SECONDS:
                raise
            problem = f"{error}; trying again"
        if over():
            return
        if problem and problem != said:
            display.warn(problem)
        said = problem
        time.sleep(_LOOK_SECONDS)
