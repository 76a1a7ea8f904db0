"""Measurements, and how they are printed and plotted."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

ENGINE, KUBECTL, FLOOR, BY_REQUEST = "nodemend", "kubectl", "floor", "by request"
_COLOURS = {ENGINE: "#0072b2", KUBECTL: "#d55e00", BY_REQUEST: "#d55e00", FLOOR: "#999999"}


@dataclass(frozen=True)
class Figure:
    case: str
    unit: str
    samples: dict[str, list[float]]  # by contender, or by size

    def __str__(self) -> str:
        lines = [self.case]
        for name, values in self.samples.items():
            spread = (
                f"{_number(min(values))} to {_number(max(values))} in {len(values)} runs" if values[1:] else "1 run"
            )
            lines.append(f"  {name:<38}{_number(median(values)):>8} {self.unit:<9}{spread:<30}{self._ratio(name)}")
        return "\n".join(line.rstrip() for line in lines)

    def _ratio(self, name: str) -> str:
        if ENGINE not in self.samples or name not in (KUBECTL, FLOOR):
            return ""
        ratio = median(self.samples[ENGINE]) / median(self.samples[name])
        return f"nodemend is {1 / ratio:.1f}x faster" if name == KUBECTL else f"nodemend takes {ratio:.2f}x as long"


def plot(figures: list[Figure], baseline: str, path: Path, columns: int = 1) -> None:
    """The cases that have this baseline, column by column: a bar for each median, and a line for its range."""
    from matplotlib.figure import Figure as Canvas

    raced = [figure for figure in figures if baseline in figure.samples and ENGINE in figure.samples]
    if not raced:
        return
    rows = len(raced) // columns
    canvas = Canvas(figsize=(4 + 4 * columns, 1.5 * rows), layout="constrained")
    for figure, axes in zip(raced, canvas.subplots(rows, columns, squeeze=False).T.flat, strict=True):
        for name in (name for name in _COLOURS if name in figure.samples):
            values = figure.samples[name]
            axes.barh(name, median(values), color=_COLOURS[name])
            axes.plot([min(values), max(values)], [name] * 2, "k|-", linewidth=1)
            text = f"{_number(median(values))} {figure.unit}"
            axes.annotate(text, (max(values), name), xytext=(6, 0), textcoords="offset points", va="center")
        axes.set_title(figure.case, loc="left", fontsize=10, fontweight="bold")
        axes.invert_yaxis()
        axes.margins(x=0.12 * columns)
        axes.spines[["top", "right"]].set_visible(False)
    canvas.savefig(path, dpi=110)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
