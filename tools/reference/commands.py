"""The commands page, from the Typer app. `typer utils docs` would repeat each shared option under every command."""

from collections.abc import Iterator
from typing import Any

from typer import Context
from typer.main import get_command

from nodemend._cli.main import app
from tools.reference.markdown import code, link, table, text

_INTRODUCTION = """\
This page lists every command and option, as `nodemend COMMAND --help` shows them. [The command line](cli.md) says how
a command finds the engine, and what its exit code means. [JSON output](json.md) has what `-o json` prints."""
_SHARED_PANEL = "Connection"
_COLUMNS = ["Option", "Meaning"]

Command = Any  # Typer keeps the base class of its commands and groups private


def paragraphs() -> list[str]:
    root = get_command(app)
    found = list(commands(root))
    page = ["# Commands", _INTRODUCTION]
    overview = ([link(code(name), f"nodemend {name}"), text(command.help)] for _, name, command in found)
    page.append(table(["Command", "Does"], overview))
    page += ["## Before a command", table(_COLUMNS, _rows(root, root.params))]
    shared = {row: None for _, _, command in found for row in _rows(command, _shared(command))}
    page += ["## Connection options", "Each command below says which of these it takes.", table(_COLUMNS, shared)]
    first_with: dict[str, str] = {}  # by a table of options, the first command that has it
    for panel in dict.fromkeys(panel for panel, _, _ in found):
        page.append(f"## {panel}")
        for name, command in ((name, command) for its_panel, name, command in found if its_panel == panel):
            page += _section(name, command, first_with)
    return page


def commands(group: Command, prefix: str = "", panel: str = "Other") -> Iterator[tuple[str, str, Command]]:
    """Each command, after its panel in `--help` and its whole name."""
    for name, command in group.commands.items():
        its_panel = command.rich_help_panel or panel
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ", its_panel)
        elif not command.hidden:
            yield its_panel, prefix + name, command


def _section(name: str, command: Command, first_with: dict[str, str]) -> Iterator[str]:
    yield f"### `nodemend {name}`"
    yield text(command.help)
    arguments = [_argument(one) for one in command.params if one.param_type_name == "argument"]
    yield f"Usage: {code(' '.join(['nodemend', name, *arguments, '[OPTIONS]']))}"
    shared = _shared(command)
    options = table(_COLUMNS, _rows(command, [one for one in command.params if one not in shared]))
    first = first_with.setdefault(options, name)
    if first != name and len(command.params) > 10:
        yield f"It takes the same arguments and options as {link(code(first), f'nodemend {first}')}."
        return
    yield options
    if shared:
        names = ", ".join(code(one.opts[0]) for one in shared)
        yield f"{link('Connection options', 'Connection options')}: {names}."


def _shared(command: Command) -> list[Any]:
    return [one for one in command.params if one.rich_help_panel == _SHARED_PANEL]


def _argument(parameter: Any) -> str:
    name: str = (parameter.metavar or parameter.name).upper().strip("[]")
    if parameter.required:
        return name
    return f"[{name}]"


def _rows(command: Command, parameters: list[Any]) -> Iterator[tuple[str, str]]:
    for parameter in parameters:
        if parameter.hidden:
            continue
        written, meaning = parameter.get_help_record(Context(command))
        if parameter.param_type_name == "argument":
            written = _argument(parameter).strip("[]")
        flags, _, value = written.partition(" <")
        meaning, _, notes = meaning.partition("  [")
        sentences = [text(meaning)]
        if "|" in value:
            sentences.append("One of " + ", ".join(map(code, value.rstrip(">").split("|"))) + ".")
        if value:
            flags += " VALUE"
        if parameter.multiple and "Repeatable" not in meaning:
            sentences.append("Repeatable.")
        sentences += map(_note, filter(None, notes.rstrip("]").split("; ")))
        yield code(flags), " ".join(sentences)


def _note(note: str) -> str:
    """One of those that `--help` puts in brackets: a default, a variable, a range, or `required`."""
    kind, _, value = note.partition(": ")
    if value.startswith("("):
        return f"{kind.capitalize()}: {value.strip('()')}."
    if value:
        return f"{kind.capitalize()}: {code(value)}."
    if "=" in note:
        return f"Range: {code(note)}."
    return f"{note.capitalize()}."
