"""Markdown that reads the same as a plain file, on GitHub and in MkDocs."""

import re
from collections.abc import Iterable, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if there are no rows."""
    body = [_row(row) for row in rows]
    if not body:
        return ""
    return "\n".join([_row(headings), _row(["---"] * len(headings)), *body])


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()) for cell in cells) + " |"


def text(plain: str) -> str:
    """Escapes what Markdown would take for its own, outside code spans."""
    parts = re.split("(`[^`]*`)", plain)
    parts[::2] = [re.sub(r"([*|])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)


def code(value: object) -> str:
    return f"`{value}`"


def either(words: Iterable[str]) -> str:
    *first, last = words
    if not first:
        return last
    return f"{', '.join(first)} or {last}"


def link(label: str, heading: str) -> str:
    """To a heading of the same page."""
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{label}](#{anchor})"


def bounds(least: object, most: object) -> str:
    if least is not None and most is not None:
        return f"From {least} to {most}."
    if least is not None:
        return f"At least {least}."
    if most is not None:
        return f"At most {most}."
    return ""
