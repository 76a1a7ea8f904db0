"""`nodemend config`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Typer

from nodemend._cli import display, options
from nodemend._cli.options import Config, Format, Output, Set
from nodemend._errors import InvalidInputError
from nodemend._text import count

if TYPE_CHECKING:
    from nodemend.config.settings import Settings
    from nodemend.providers import Kubernetes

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

    from nodemend.config import lint

    settings = options.checked_settings(file or config, None, assignments, _listeners_guarded, _urls_usable)
    effective, warnings = settings.model_dump(mode="json", by_alias=True), lint.warnings(settings)
    unchecked = [*_check_files(settings), *_receivers_problems(settings, of_urls=False)]
    if output is Format.json:
        display.print_json(effective)
    else:
        verdict = (
            f"The settings load, with {count(len(warnings), 'warning')}." if warnings else "The settings are valid."
        )
        display.say(f"# {verdict}\n{yaml.safe_dump(effective, sort_keys=False, allow_unicode=True).strip()}")
    for warning in warnings:
        display.warn(f"warning: {warning}")
    for why in unchecked:
        display.warn(f"note: {why}. Only workers need it, and `nodemend doctor` asks them.")


@app.command()
def schema(output: Output = Format.json) -> None:
    """Print the JSON Schema of the settings file, for editors."""
    from nodemend.config.schema import AsTyped
    from nodemend.config.settings import Settings

    display.print_json(Settings.model_json_schema(schema_generator=AsTyped))


def _check_files(settings: "Settings") -> list[str]:
    """Refuses a bad inventory. Returns what else is wrong with the providers' files, which only workers need have."""
    from nodemend.providers import SetupError, _installed
    from nodemend.providers._errors import InventoryError

    unchecked, mistakes = [], []
    no_cluster = cast("Kubernetes", SimpleNamespace(job_namespace=settings.job_namespace))
    for name, keys in settings.providers.items():
        provider = _installed.configured(name, keys)
        try:
            provider.kind(provider.settings, no_cluster).check_files()
        except InventoryError as error:
            mistakes.append(f"providers.{name}: {error}")
        except SetupError as error:
            unchecked.append(f"providers.{name}: {error}")
    if mistakes:
        raise InvalidInputError("\n".join(mistakes))
    return unchecked


def _urls_usable(settings: "Settings") -> Iterator[str]:
    return _receivers_problems(settings, of_urls=True)


def _receivers_problems(settings: "Settings", *, of_urls: bool) -> Iterator[str]:
    """A bad URL is a mistake. A file that cannot be read here may be there for the workers."""
    if not settings.notify:
        return
    from nodemend.providers import SetupError
    from nodemend.workers.notify import channels

    for receiver in settings.notify:
        try:
            channels.check(receiver)
        except SetupError as error:
            if isinstance(error, channels.BadUrlError) == of_urls:
                yield f"notify: in {receiver.name}, {error}"
        except AttributeError:  # one of its keys is bad, which is told by itself
            continue


def _listeners_guarded(settings: "Settings") -> Iterator[str]:
    from nodemend.config.listeners import require_password, require_tls, require_token
    from nodemend.config.sections import unless_bad

    requirements: list[Callable[[], None]] = [
        lambda: require_token(settings.http, settings.grpc),
        lambda: require_password(settings.flower) if settings.flower.enabled else None,
        lambda: require_tls(settings.api) if settings.api.enabled else None,
    ]
    for require in requirements:
        try:
            with unless_bad():
                require()
        except InvalidInputError as error:
            yield str(error)
