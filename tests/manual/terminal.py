"""A reader of the manual: saves the files that a page shows, types its commands, and compares their output."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.harness import forks
from tests.harness.waiting import until
from tests.manual.pages import blocks

_ONLY_LOOKS = re.compile(r"nodemend (status|history|audit|report)|nodemend .* --dry-run|kubectl get|curl .*/metrics")
_VARYING = {
    r"\b[0-9a-f]{12}\b": "ID",
    r"\b(\w{3} )?(\d{4}-)?\d\d-\d\d\b": "DATE",
    r"\b\d\d:\d\d(:\d\d)?\b": "TIME",
    r"\b(\d+(\.\d+)?(ms|s|m|h|d))+\b": "DURATION",
    r"\b[\w.-]+@[\w.-]+": "USER",
    r"controller \S+,": "controller NAME,",
    r"127\.0\.0\.1:\d+": "ADDRESS",
    r"\s+": " ",
    r"(fails at|Deadline|OFF since|by DURATION, to) DATE TIME": r"\1 TIME",  # these have a date only on another day
}


def shows(shown, output, varying):
    """Whether the output has what the page shows, in order. A line of `...` stands for any number of lines."""
    parts = [re.escape(_steady(part, varying)) for part in re.split(r"(?m)^\.\.\.$", shown)]
    return bool(re.fullmatch(".*".join(parts), _steady(output, varying)))


def _steady(text, varying):
    for pattern, name in varying.items():
        text = re.sub(pattern, name, text)
    return text.strip()


def _replaced(text, changes):
    for old, new in changes.items():
        text = text.replace(old, new)
    return text


def install_provider(page, folder):
    """The page's packages, as pip would leave them in a folder on the module path."""
    for block in blocks(page):
        if block.language == "python":
            (folder / block.file).write_text(block.text)
        if block.language == "toml":
            project = tomllib.loads(block.text)["project"]
            (info := folder / f"{project['name'].replace('-', '_')}-1.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1\n")
            ((group, entries),) = project["entry-points"].items()
            ((name, target),) = entries.items()
            (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")


class Terminal:
    """It works in the current folder.

    `stand_ins` has, for each address or path on the page, the one to use. `renamed` has, for a name in the output, the
    one that the page shows. What `varying` matches may differ between the two.
    """

    def __init__(self, env, programs=()):
        path = os.pathsep.join(map(str, [*programs, Path(sys.executable).parent, os.defpath]))
        self.env = env | {"PATH": path, "COLUMNS": "100"}
        self.stand_ins, self.renamed, self.varying = {}, {}, dict(_VARYING)

    def follow(self, page, before=None, instead=None):
        """By how a command begins, `before` has what happens first, and `instead` what is done in its place."""
        before, instead, unused = dict(before or {}), instead or {}, set(instead or ())
        for block in blocks(page):
            if block.file:
                Path(block.file).write_text(self._local(block.text))
            for command in block.commands:
                for start in [start for start in before if command.line.startswith(start)]:
                    before.pop(start)()
                if start := next((start for start in instead if command.line.startswith(start)), None):
                    unused.discard(start)
                    instead[start](command)
                else:
                    self.check(command)
        assert not (*before, *unused), "the page no longer has these commands"

    def check(self, command):
        last = None

        def as_shown():
            nonlocal last
            last = self.run(command.line)
            if command.shown:
                return shows(command.shown, _replaced(last.stdout + last.stderr, self.renamed), self.varying)
            return last.returncode == 0

        def difference():
            return f"$ {command.line}\n{last.stdout}{last.stderr}\nThe page shows:\n{command.shown}"

        if _ONLY_LOOKS.match(command.line):  # as a person would, it asks again while the engine works
            until(as_shown, difference, seconds=30)
        else:
            assert as_shown(), difference()

    def run(self, line):
        line = self._local(line)
        if line.startswith(("export ", "unset ")):
            done = self._bash(f"{line} && env -0")
            self.env = dict(entry.split("=", 1) for entry in done.stdout.split("\0")[:-1])
            return subprocess.CompletedProcess(line, done.returncode, "", done.stderr)
        if line.startswith("nodemend ") and not re.search(" [|>] ", line):  # a fork starts much sooner
            return forks.run(self.arguments(line), self.env)
        return self._bash(line)

    def arguments(self, line):
        return self._bash(f"printf '%s\\0' {line}").stdout.split("\0")[1:-1]

    def _bash(self, line):
        command = ["bash", "-o", "pipefail", "-c", line]
        return subprocess.run(command, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def _local(self, text):
        text = _replaced(text, self.stand_ins)
        assert not re.search(r"\.example\b|/etc/nodemend", text), f"this needs a stand-in: {text}"
        return text
