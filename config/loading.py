"""Settings from flags, then the environment, then the YAML file."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import BaseSettings, InitSettingsSource, PydanticBaseSettingsSource

from nodemend._errors import InvalidInputError
from nodemend._values.problems import MISTAKES_SHOWN, explain
from nodemend.config.documents import parse_document
from nodemend.config.sections import Check
from nodemend.config.settings import Settings

_FILE_BYTES = 1 << 20
# Kubernetes gives every pod such variables for a Service whose name starts with "nodemend".
_SERVICE_LINK = re.compile(r"[^_]_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_\w+)?)$")


def load_settings(
    file: Path | None = None,
    flags: Mapping[str, Any] | None = None,
    checks: Iterable[Callable[[Settings], Iterable[str]]] = (),
) -> Settings:
    """What the caller's `checks` find is reported together with every other mistake."""
    if file is None and (named := os.environ.get("NODEMEND_CONFIG")):
        file = Path(named)
    written = read_mapping(file) if file else {}

    class Layered(Settings):
        def checks(self) -> list[Check]:
            return [_mistyped_variables, *super().checks(), *(partial(check, self) for check in checks)]

        @classmethod
        def settings_customise_sources(
            cls,
            settings_cls: type[BaseSettings],
            init_settings: PydanticBaseSettingsSource,
            env_settings: PydanticBaseSettingsSource,
            dotenv_settings: PydanticBaseSettingsSource,
            file_secret_settings: PydanticBaseSettingsSource,
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            return InitSettingsSource(cls, dict(flags or {})), env_settings, InitSettingsSource(cls, written)

    try:
        return Layered()
    except ValidationError as error:
        lines = explain(error, most=MISTAKES_SHOWN)
        if error.error_count() > MISTAKES_SHOWN:
            lines += f"\nand {error.error_count() - MISTAKES_SHOWN} more"
        raise InvalidInputError(lines) from None


def read_mapping(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            source = stream.read(_FILE_BYTES + 1)
        if len(source) > _FILE_BYTES:
            raise ValueError("larger than 1 MiB")
        document = parse_document(source)
    except OSError as error:
        raise InvalidInputError(f"{file}: {error.strerror}") from None
    except ValueError as error:
        raise InvalidInputError(f"{file}: {error}") from None
    if not isinstance(document, dict | None):
        raise InvalidInputError(f"{file}: expected keys and values, such as 'drain: {{timeout: 1h}}'")
    return {str(key): value for key, value in (document or {}).items()}


def nest(assignments: Iterable[str]) -> dict[str, Any]:
    """`drain.timeout=1h` as a nested mapping. A third part may have dots, as in `verify.labels.example.com/a=b`."""
    nested: dict[str, Any] = {}
    for assignment in assignments:
        path, equals, value = assignment.partition("=")
        if not equals:
            raise InvalidInputError(f"{path!r} has no value; write KEY=VALUE, such as drain.timeout=1h")
        *parents, key = path.strip().split(".", 2)
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
            if not isinstance(level, dict):
                raise InvalidInputError(f"{parent} is given both whole and key by key")
        if isinstance(level.get(key), dict):
            raise InvalidInputError(f"{key} is given both whole and key by key")
        level[key] = value.strip()
    return nested


def _mistyped_variables() -> Iterator[str]:
    """Pydantic ignores a variable that names no field. One that nearly does would silently have no effect."""
    known = [name.upper() for name in Settings.model_fields]
    for name, field in Settings.model_fields.items():
        known += [f"{name}__{key}".upper() for key in getattr(field.annotation, "model_fields", ())]
    for variable in os.environ:
        name = variable.removeprefix("NODEMEND_")
        if name == variable or name.partition("__")[0] in known:
            continue
        if _SERVICE_LINK.search(variable) and not (name.endswith("_PORT") and os.environ[variable].isdigit()):
            continue
        if "_SERVICE_" not in variable and (nearest := get_close_matches(name, known, n=1, cutoff=0.85)):
            yield f"{variable} is not a setting; did you mean NODEMEND_{nearest[0]}?"
