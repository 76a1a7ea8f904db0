"""The manual's pages, and the blocks and commands on them."""

import re
import subprocess
import textwrap
from pathlib import Path
from typing import NamedTuple

from tests.harness.paths import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
_FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")


class Command(NamedTuple):
    line: str
    shown: str  # the output that the page shows for it


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"

    @property
    def file(self):
        """The name in its first line, if it is a whole file."""
        named = re.match(r"# ([\w./-]+\.\w+)\n", self.text)
        return named and named[1]

    @property
    def commands(self):
        """In a `console` block each begins with a prompt, and the lines after it are its output."""
        if self.language not in ("sh", "console"):
            return []
        lines, found = self.text.splitlines(keepends=True), []
        while lines:
            line = lines.pop(0)
            if self.language == "console" and not line.startswith("$ "):
                found[-1] = found[-1]._replace(shown=found[-1].shown + line)
            elif line.strip() and not line.startswith("#"):
                line = line.removeprefix("$ ")
                while not _is_whole(line):
                    assert lines, f"{self}: bash cannot parse {line}"
                    line += lines.pop(0)
                found.append(Command(line.strip(), ""))
        return found


def _is_whole(command):
    if command.endswith("\\\n"):
        return False
    parsed = subprocess.run(["bash", "-n"], input=command, capture_output=True, text=True)
    return (parsed.returncode, parsed.stderr) == (0, "")  # a here-document without its end is only a warning


def blocks(page):
    text = page.read_text()
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found[1], textwrap.dedent(found[2]))
        for found in _FENCED.finditer(text)
    ]


def prose(page):
    return _FENCED.sub("", page.read_text())


def links(page):
    return [target for target in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def names(page):
    """What it has in code spans."""
    return set(re.findall(r"`([^`]+)`", prose(page)))
