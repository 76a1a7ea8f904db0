"""The manual's reference for settings, commands and the API, made from the code. `make reference` writes it."""

from collections.abc import Callable
from pathlib import Path

from tools.reference import api, commands, settings

FOLDER = Path(__file__).parents[2] / "docs/reference"
PAGES: dict[str, Callable[[], list[str]]] = {
    "settings.md": settings.paragraphs,
    "commands.md": commands.paragraphs,
    "api.md": api.paragraphs,
}
_NOTICE = "<!-- `make reference` writes this page from the code. Change the code, and not this file. -->"


def generated(name: str) -> str:
    title, *rest = filter(None, PAGES[name]())
    return "\n\n".join([title, _NOTICE, *rest]) + "\n"
