"""`nodemend config`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

from nodemend._cli import display, options
from nodemend._cli.options import Config, Format, Output, Set

app = Typer(help="Check settings, or print their schema.", no_args_is_help=True)


@app.command()
def check(
    file: Annotated[Path | None, Argument(help="The same as --config.")] = None,
    assignments: Set = None,
    output: Output = Format.text,
    config: Config = None,
) -> None:
    """Validate the settings from flags, environment and file, and print those in effect, without secrets."""
    import yaml

    from nodemend.config.listeners import require_password, require_token

    settings = options.checked_settings(file or config, None, assignments)
    require_token(settings.http, settings.grpc)
    if settings.flower.enabled:
        require_password(settings.flower)
    effective = settings.model_dump(mode="json", by_alias=True)
    if output is Format.json:
        display.print_json(effective)
    else:
        display.say(
            f"# The settings are valid.\n{yaml.safe_dump(effective, sort_keys=False, allow_unicode=True).strip()}"
        )


@app.command()
def schema(output: Output = Format.json) -> None:
    """Print the JSON Schema of the settings file, for editors."""
    from nodemend.config.settings import Settings

    display.print_json(Settings.model_json_schema())
