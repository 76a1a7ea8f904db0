"""Options that several commands share."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from nodemend import Client
from nodemend import _arguments as arguments
from nodemend._cli import display
from nodemend._errors import InvalidInputError, RefusedError

if TYPE_CHECKING:
    from nodemend.config.settings import Settings


class Format(StrEnum):
    text = "text"
    json = "json"


_WHERE = "Connection"
_Check = Callable[["Settings"], Iterable[str]]

Where = tuple[str | None, Path | None, str | None, str | None]  # --redis-url, --config, --context and --server
Nodes = Annotated[
    list[str] | None,
    Argument(metavar="NODE...", help="Node names. node/gpu-7 works too, as `kubectl get -o name` prints it."),
]
Selector = Annotated[str | None, Option("--selector", "-l", help="Also the nodes whose labels match, as in kubectl.")]
Output = Annotated[Format, Option("--output", "-o", case_sensitive=False, help="How to print.")]
Logs = Annotated[Format, Option("--output", "-o", case_sensitive=False, help="The format of the log.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
Reason = Annotated[str, Option(help="Why; it is shown in the status and in Events.")]
Wait = Annotated[bool, Option("--wait", help="Follow the runs until they are no longer queued or running.")]
RedisUrl = Annotated[str | None, Option(metavar="URL", help="Overrides NODEMEND_REDIS_URL.", rich_help_panel=_WHERE)]
Server = Annotated[
    str | None,
    Option(metavar="URL", help="The API, in place of Redis; overrides NODEMEND_SERVER.", rich_help_panel=_WHERE),
]
Context = Annotated[str | None, Option(metavar="NAME", help="The kubeconfig context.", rich_help_panel=_WHERE)]
Config = Annotated[
    Path | None, Option(metavar="FILE", help="YAML settings; overrides NODEMEND_CONFIG.", rich_help_panel=_WHERE)
]
Since = Annotated[
    str | None,
    Option(
        metavar="WHEN",
        help="A duration ago (12h), or a time (2027-01-04, 2027-01-04T22:00); UTC unless it says otherwise.",
    ),
]
Until = Annotated[str | None, Option(metavar="WHEN", help="The end of the period, written as for --since.")]
Limit = Annotated[int, Option(min=1, help="How many to show at most.")]
Pools = Annotated[list[str] | None, Option(metavar="NAME", help="Only this pool. Repeatable.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting, such as drain.timeout=1h.")]


def settings(
    config: Path | None, redis_url: str | None = None, assignments: list[str] | None = None, *checks: _Check
) -> "Settings":
    from nodemend.config.loading import load_settings, nest

    flags: dict[str, Any] = nest(assignments or ())
    if redis_url:
        flags["redis_url"] = redis_url
    return load_settings(config, flags, checks)


def checked_settings(
    config: Path | None, redis_url: str | None, assignments: list[str] | None, *checks: _Check
) -> "Settings":
    """Also makes sure of what the settings name outside themselves."""
    return settings(config, redis_url, assignments, _providers_usable, _pod_specs_usable, *checks)


def _providers_usable(loaded: "Settings") -> Iterator[str]:
    from nodemend._decisions.runs import ladder_plans
    from nodemend.providers import _installed

    yield from _installed.mistakes(loaded.providers)
    yield from ladder_plans.mistakes(loaded, _installed.catalog(loaded.providers))


def _pod_specs_usable(loaded: "Settings") -> Iterator[str]:
    from nodemend._kube import pod_specs

    for name, job in loaded.jobs.items():
        try:
            pod_specs.checked(job.pod)
        except pod_specs.PodSpecError as error:
            yield from (f"jobs.{name}.{mistake}" for mistake in error.mistakes)


def log_warnings(loaded: "Settings") -> None:
    """Call it once the log is configured."""
    import structlog

    from nodemend.config import lint

    for warning in lint.warnings(loaded):
        structlog.get_logger().warning(f"settings: {warning}")


def node_name(text: str) -> str:
    """`node/gpu-7` is what `kubectl get -o name` prints."""
    return arguments.node(text.removeprefix("node/"))


def node_names(nodes: list[str] | None, selector: str | None) -> list[str]:
    """All are checked before any is acted on."""
    if selector is not None:
        arguments.selector(selector)
    elif not nodes:
        raise InvalidInputError("name a node, or give --selector")
    return list(dict.fromkeys(map(node_name, nodes or ())))


def words(given: list[str] | None) -> list[str]:
    """Of an option that may be repeated, or given a list with commas."""
    return [word.strip() for text in given or () for word in text.split(",")]


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise InvalidInputError(f"{question} There is no terminal to ask on, so pass --yes. Nothing was changed")
    if not typer.confirm(question, err=True):
        raise RefusedError("nothing was changed")


def client(redis_url: str | None, config: Path | None, context: str | None, server: str | None = None) -> Client:
    if config and not redis_url:
        os.environ["NODEMEND_CONFIG"] = str(config)
    if "NODEMEND_TOKEN" in os.environ and not (server or redis_url or os.environ.get("NODEMEND_SERVER")):
        display.warn("NODEMEND_TOKEN has no effect without --server or NODEMEND_SERVER; this goes through Redis")
    return Client(redis_url, context=context, server=server)
