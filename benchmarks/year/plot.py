"""The plot in docs/explanation/year.md: the faults that are open over the year, and what each budget makes of them."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from benchmarks.year.assumptions import Cure
from benchmarks.year.cases import Case
from benchmarks.year.meter import Figures
from benchmarks.year.tables import short
from benchmarks.year.trace import Fault

_COLOURS = {"hold": "#d55e00", "park": "#0072b2"}
_CREDIT = "Faults: StepFun's InfiniteHBD trace (Apache-2.0; arXiv 2502.03885)"


def plot(faults: Sequence[Fault], results: Mapping[Case, Figures], path: Path) -> None:
    shown = {case: figures for case, figures in results.items() if case.cure is Cure.SHORT}
    canvas = Canvas(figsize=(11.5, 6.4), layout="constrained")
    grid = canvas.add_gridspec(2, height_ratios=(1, 2.2))
    top, bottom = map(canvas.add_subfigure, (grid[0], grid[1]))
    _open_faults(top.subplots(), faults)
    panels: dict[str, list[float]] = {
        "Faults that waited\nbehind a dead machine": [one.behind_dead for one in shown.values()],
        "Longest wait\nfor a place, in hours": [max(one.waits) for one in shown.values()],
        "Node-hours lost\nbeyond the trace's": [one.lost for one in shown.values()],
        "Node-hours saved\nby reboots": [one.saved for one in shown.values()],
        "Tickets": [one.tickets for one in shown.values()],
    }
    row = bottom.subplots(1, len(panels), sharey=True)
    for axes, (title, values) in zip(row, panels.items(), strict=True):
        bars = axes.barh(list(map(_label, shown)), values, color=[_COLOURS[case.on_failure] for case in shown])
        axes.bar_label(bars, list(map(short, values)), padding=3)
        axes.set_xlim(0, 1.35 * max(values) or 1)
        _style(axes, title)
    row[0].invert_yaxis()
    bottom.supxlabel(f"A reboot is assumed to cure {Cure.SHORT}. {_CREDIT}", fontsize=8)
    canvas.savefig(path, dpi=110)


def _open_faults(axes: Axes, faults: Sequence[Fault]) -> None:
    changes = sorted([(fault.start, 1) for fault in faults] + [(fault.end, -1) for fault in faults])
    days = [seconds / 86_400 for seconds, _ in changes]
    axes.fill_between(days, list(accumulate(change for _, change in changes)), step="post", color="#999999")
    axes.set_xlabel("day")
    axes.margins(x=0)
    axes.set_ylim(bottom=0)
    _style(axes, "Faults open in the trace")


def _label(case: Case) -> str:
    parked = f" up to {case.max_parked}" if case.on_failure == "park" else ""
    return f"{case.on_failure}{parked}, {case.max_concurrent} places"


def _style(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
