"""The entry point: exit 0 on success, 1 when the work failed, 2 on bad input."""

import sys
from io import TextIOWrapper
from typing import Annotated, cast

from typer import Exit, Option, Typer

from nodemend._cli import (
    config,
    display,
    fencing,
    notify,
    processes,
    publishing,
    reporting,
    sandbox,
    showing,
    steering,
    submitting,
    uninstall,
)
from nodemend._errors import InvalidInputError, NodemendError

# Typer's own tracebacks would print local variables, passwords among them.
app = Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for _group in (submitting, fencing, showing, reporting, steering, processes, publishing, uninstall, sandbox):
    app.add_typer(_group.app)
app.add_typer(config.app, name="config", rich_help_panel="Run the engine")
app.add_typer(notify.app, name="notify", rich_help_panel="Run the engine")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        display.say(f"nodemend {version('nodemend')}")
        raise Exit


@app.callback()
def _nodemend(
    _: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Drain sick Kubernetes nodes, have them rebooted or terminated, and bring them back."""


def main() -> None:
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # as standard error has it
    try:
        app(prog_name="nodemend")
    except NodemendError as error:
        display.warn(str(error))
        sys.exit(2 if isinstance(error, InvalidInputError) else 1)
