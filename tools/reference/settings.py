"""The settings page, from the pydantic models of the engine and of each type of provider."""

from collections.abc import Iterator
from importlib.metadata import distribution
from typing import Any, Literal, NamedTuple, get_args, get_origin

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from nodemend.config.policy import Policy
from nodemend.config.settings import Settings
from nodemend.providers import ProviderSettings
from tools.reference.markdown import bounds, code, either, table, text

_INTRODUCTION = """\
This page lists every key of the settings file. In a key, `[]` stands for an entry of a list, and `NAME` for a name that
you choose. [The settings file](settings-file.md) says where settings come from, how values are written, and what
`nodemend config check` warns of."""
_POLICY = """\
The policy is what a run takes with it. A pool, a rule or a request
[can override](settings-file.md#overriding-the-policy) these keys.
[Stages](stages.md) says what each one does to a run."""
_NOTES = {
    "alertmanager": "See [Alertmanager](alertmanager.md#which-node).",
    "api": "Off loopback the API needs [TLS](api-behaviour.md#tls). If `port` is not set and the default is taken, "
    "`up` picks a free one.",
    "budget": "See [Admission](admission.md#the-budget).",
    "flower": "Off loopback, Flower needs `basic_auth`.",
    "gates": "See [Readiness gates](gates.md).",
    "grpc": "See [Health events](health-events.md#grpc).",
    "history": "See [The history](history.md).",
    "http": "The controller serves its health checks, metrics and intake here. Off loopback it needs "
    "[a token](health-events.md#tokens-and-tls), in printable ASCII.",
    "jobs": "See [Jobs](jobs.md).",
    "label": "See [The label contract](label-contract.md). The two labels may share a key if their values differ. The "
    "three annotations need three keys. nodemend's own keys, such as `nodemend.io/state`, are refused.",
    "lemons": "See [Lemons](reports.md#lemons).",
    "notify": "See [Notifications](notifications.md). A receiver has exactly one of `url`, `url_file`, `apprise` and "
    "`apprise_file`.",
    "pools": "See [Pools](admission.md#pools).",
    "repeats": "See [Repeats](faults.md#repeats).",
    "rules": "See [Faults and rules](faults.md#rules).",
    "windows": "See [Windows](admission.md#windows). A window that could never open is refused.",
}
_ENTRY: dict[object, str] = {list: "[].", dict: ".NAME."}
_SHOWN_ONCE = ("policy", "windows")  # a pool or a rule has the same keys as the top level


class Key(NamedTuple):
    path: str
    field: FieldInfo


def paragraphs() -> list[str]:
    policy = {name: Settings.model_fields[name] for name in Policy.model_fields}
    others = {name: field for name, field in Settings.model_fields.items() if name not in policy}
    groups = {name: field for name, field in others.items() if _model_in(field.annotation)}
    plain = {name: field for name, field in others.items() if name not in groups}
    page = ["# Settings", _INTRODUCTION, "## Engine", _table(plain), "## Policy", _POLICY, _table(policy)]
    for name, field in groups.items():
        page += [f"## `{name}`", _NOTES.get(name, ""), _table({name: field})]
    return [*page, *_providers()]


def _providers() -> Iterator[str]:
    common = ProviderSettings.model_fields
    yield "## Providers"
    yield "Each entry of `providers` has a `type`, and the keys of that type. Every type also takes these:"
    yield _table(common)
    for entry in sorted(distribution("nodemend").entry_points.select(group="nodemend.provider_types").names):
        yield f"### `{entry}`"
        yield f"See [the `{entry}` provider](providers/{entry}.md)."
        yield _table({name: field for name, field in provider_fields(entry).items() if name not in common})


def provider_fields(kind: str) -> dict[str, FieldInfo]:
    (entry,) = distribution("nodemend").entry_points.select(group="nodemend.provider_types", name=kind)
    return dict(entry.load().Settings.model_fields)


def keys(fields: dict[str, FieldInfo], prefix: str = "") -> Iterator[Key]:
    for name, field in fields.items():
        key, model = Key(prefix + (field.alias or name), field), _model_in(field.annotation)
        if model is None or (prefix and name in _SHOWN_ONCE):
            yield key
            continue
        container = get_origin(field.annotation)
        if container is not None:  # a plain section is nothing but its keys
            yield key
        entry = _ENTRY.get(container, ".")
        yield from keys(model.model_fields, key.path + entry)


def _table(fields: dict[str, FieldInfo]) -> str:
    rows = ([code(path), _default(field), _meaning(field)] for path, field in keys(fields))
    return table(["Key", "Default", "Meaning"], rows)


def _within(annotation: Any) -> Iterator[Any]:
    """The annotation, and all that it is made of."""
    yield annotation
    for argument in get_args(annotation):
        yield from _within(argument)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    return next((kind for kind in _within(annotation) if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "Required"
    if isinstance(field.default, BaseModel) or field.default in (None, "", [], {}):
        return "Not set"
    written = yaml.safe_dump([field.default], default_flow_style=True, width=1000)
    return code(written.strip()[1:-1].replace("'", ""))


def _meaning(field: FieldInfo) -> str:
    def constraint(name: str) -> object:
        return next((getattr(rule, name) for rule in field.metadata if hasattr(rule, name)), None)

    sentences = [text(field.description or ""), bounds(constraint("ge"), constraint("le"))]
    for kind in _within(field.annotation):
        if get_origin(kind) is Literal:
            sentences.append(f"It takes {either(map(code, get_args(kind)))}.")
    if get_origin(field.annotation) is list and (most := constraint("max_length")):
        sentences.append(f"Up to {most} entries.")
    return " ".join(sentences)
