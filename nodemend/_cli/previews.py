"""What `--dry-run` shows."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from nodemend import PodPreview, Preview
from nodemend._cli import plans
from nodemend._cli.display import safe, state
from nodemend._cli.tables import fact_table
from nodemend._text import count
from nodemend._values.actions import step_title
from nodemend._values.codes import Code
from nodemend._values.durations import format_duration
from nodemend._wording import step_line

_IN_FULL = 100  # of more nodes, only some with trouble are shown one by one
_TROUBLED = 20


def screen(found: Sequence[Preview]) -> RenderableType:
    numbers = Counter(preview.verdict for preview in found)
    total = ", ".join(f"{number} {verdict}" for verdict, number in numbers.items())
    if blocked := sum(map(_is_blocked, found)):
        total += f"; a PodDisruptionBudget blocks {count(blocked, 'node')}"
    shown = sorted(found, key=lambda preview: preview.turn or 0)
    if len(found) > _IN_FULL:
        shown = [preview for preview in shown if _is_troubled(preview)][:_TROUBLED]
        total += "; -o json has each node"
    plan = Text("\n").join([*plans.lines(found), Text(f"{total}. Nothing was changed.")])
    return Group(*_each(shown), Text(), plan)


def _is_blocked(preview: Preview) -> bool:
    return any(pod.fate == "block" for pod in preview.pods)


def _is_troubled(preview: Preview) -> bool:
    if preview.verdict == "skipped":
        return preview.code != Code.HAS_KERNEL
    return bool(preview.problem) or _is_blocked(preview) or not all(pod.recreated for pod in preview.pods)


def _each(found: Sequence[Preview]) -> Iterator[RenderableType]:
    said = ""
    for preview in found:
        why = preview.why
        if why == said and preview.verdict == "queued":
            why = "likewise"
        said = preview.why
        facts = fact_table()
        for label, value in _facts(preview):
            facts.add_row(label, Text(safe(value), "yellow" if label in ("block", "lost", "problem") else ""))
        heading = Text(preview.node, "bold") + f": {preview.action} " + state(preview.verdict) + safe(f": {why}")
        yield heading
        if facts.rows:
            yield Padding(facts, (0, 0, 0, 2), expand=False)


def _facts(preview: Preview) -> Iterator[tuple[str, str]]:
    def line(pod: PodPreview) -> str:
        return f"{pod.name}: {pod.why}" if pod.why else pod.name

    if preview.pool != "default":
        yield "pool", preview.pool
    if preview.fences:
        yield "fence", "its Ready is Unknown, so the machine is powered off first, and not drained"
    yield from ((pod.fate, line(pod)) for pod in preview.pods)
    yield from (("lost", f"{pod.name}: no controller will recreate it") for pod in preview.pods if not pod.recreated)
    yield from (("lost", f"{pod.name}: emptyDir {', '.join(pod.empty_dirs)}") for pod in preview.pods if pod.empty_dirs)
    yield from (("detach", volume) for volume in preview.volumes)
    yield from (("keep", f"{volume}: its pod stays") for volume in preview.volumes_kept)
    yield from (("job", f"{name}, before the first step") for name in preview.before_jobs)
    yield from (("label", f"{key}={value}") for key, value in preview.labels.items())
    for number, step in enumerate(preview.steps, 1):
        planned = f"{step_title(step.method, step.provider)}, within {format_duration(step.timeout)}"
        yield f"step {number}", planned if step.result == "pending" else step_line(step)
    if preview.provider and not (preview.labels or preview.problem or preview.steps):
        yield "signal", f"by the provider {preview.provider}"
    yield from (("job", f"{name}, after each boot") for name in preview.verify_jobs)
    if preview.problem:
        yield "problem", preview.problem
