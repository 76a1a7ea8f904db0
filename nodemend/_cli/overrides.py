"""`--policy` and `--param`."""

from typing import Annotated, Any

from typer import Option

from nodemend import _arguments as arguments
from nodemend._errors import InvalidInputError

Policy = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="A setting for these runs alone, such as drain.timeout=5m.")
]
Param = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Passed to the platform with the signal.")]


def parse(policy: list[str] | None, param: list[str] | None) -> dict[str, Any] | None:
    return arguments.policy(_nested(policy), _pairs(param)) or None


def _nested(assignments: list[str] | None) -> dict[str, object] | None:
    if not assignments:
        return None
    from nodemend.config.loading import nest

    return nest(assignments)


def _pairs(assignments: list[str] | None) -> dict[str, str] | None:
    for assignment in assignments or ():
        if not all(assignment.partition("=")[:2]):
            raise InvalidInputError(f"--param: {assignment!r} is not KEY=VALUE")
    return dict(assignment.split("=", 1) for assignment in assignments) if assignments else None
