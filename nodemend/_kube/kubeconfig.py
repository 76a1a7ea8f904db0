"""Reads a context from a list of kubeconfig files, by kubectl's rules.

The same KUBECONFIG must mean the same cluster and user here as it does to kubectl, or a reboot meant for staging
happens in production. The Kubernetes client lets the last file choose the context, so the files are merged here:

- A file that is missing or empty is skipped.
- The first file that sets `current-context` chooses it.
- The first file that defines a cluster, a user or a context gives all of it. Later files add no fields to it.
- A relative path starts from the folder of the file that has the entry.
"""

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from nodemend._errors import InvalidInputError
from nodemend._kube import go_yaml

_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class KubeconfigError(Exception):
    """Why a context cannot be used. The text holds no secret, and leaves it to the caller to name the files."""


class _Entry(msgspec.Struct, rename="kebab"):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # without its secrets


class Extension(_Entry):
    name: str = ""
    extension: Any = None


class ClusterEntry(_Entry):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []


class Variable(_Entry):
    name: str
    value: str = ""


class Exec(_Entry, rename="camel"):
    api_version: str
    command: str
    args: list[str | None] = []
    env: list[Variable] = []
    install_hint: str = ""
    interactive_mode: str = ""
    provide_cluster_info: bool = False


class AuthProvider(_Entry):
    name: str = ""
    config: dict[str, str] = {}


class UserEntry(_Entry):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _ContextEntry(_Entry):
    cluster: str = ""
    user: str = ""


@dataclass(frozen=True)
class Context:
    """An entry that no file defines is empty. Paths are absolute."""

    name: str = ""
    cluster_name: str = ""
    cluster: ClusterEntry = field(default_factory=ClusterEntry)
    user_name: str = ""
    user: UserEntry = field(default_factory=UserEntry)
    user_file: Path | None = None  # the one that defines the user


class _Named(_Entry):
    name: str = ""
    cluster: dict[Any, Any] = {}
    user: dict[Any, Any] = {}
    context: dict[Any, Any] = {}


class _File(_Entry):
    current_context: str = ""
    clusters: list[_Named | None] = []
    users: list[_Named | None] = []
    contexts: list[_Named | None] = []


E = TypeVar("E", bound=_Entry)


def read_context(paths: Sequence[Path], name: str | None) -> Context | None:
    """The context of that name, or else the current one, whose name may be empty. None if the files define nothing."""
    files = {path: _read(path) for path in dict.fromkeys(paths)}
    if all(file == _File() for file in files.values()):
        return None
    name = name or ""
    for file in files.values():
        name = name or file.current_context
    context, context_file = _first_entry(files, "context", name, _ContextEntry)
    if name and not context_file:
        raise KubeconfigError(f"it has no context {name}")
    cluster, _ = _first_entry(files, "cluster", context.cluster, ClusterEntry)
    user, user_file = _first_entry(files, "user", context.user, UserEntry)
    return Context(name, context.cluster, cluster, context.user, user, user_file)


def file_or_data(key: str, path: str, data: str) -> bytes:
    """What a pair such as `client-key` and `client-key-data` holds. It is empty if neither is set."""
    try:
        if data or not path:
            return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise KubeconfigError(f"the {key}-data is not base64") from None
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise KubeconfigError(f"cannot read the {key} {path}: {error.strerror}") from None


def _read(path: Path) -> _File:
    try:
        return msgspec.convert(go_yaml.parse(path.read_bytes()) or {}, _File)
    except FileNotFoundError:
        return _File()
    except OSError as error:
        raise InvalidInputError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except (msgspec.ValidationError, ValueError) as error:  # they name a place and a type, and no value
        raise InvalidInputError(f"{path} is not a valid kubeconfig: {error}") from None


def _first_entry(files: dict[Path, _File], kind: str, name: str, form: type[E]) -> tuple[E, Path | None]:
    """The entry, and the file that has it. `kind` is cluster, user or context."""
    for path, file in files.items():
        matches = [named for named in getattr(file, f"{kind}s") if named and named.name == name]
        if len(matches) > 1:
            raise KubeconfigError(f"{path} defines the {kind} {name} more than once")
        if matches:
            fields = _with_absolute_paths(getattr(matches[0], kind), path.absolute().parent)
            return _convert(fields, form, f"the {kind} {name}"), path
    return form(), None


def _convert(fields: dict[Any, Any], form: type[E], owner: str) -> E:
    for known in msgspec.structs.fields(form):
        if known.type is str and not isinstance(fields.get(known.encode_name, ""), str):
            raise KubeconfigError(f"the {known.encode_name} of {owner} is not text")
    try:
        return msgspec.convert(fields, form)
    except msgspec.ValidationError as error:  # it names a place and a type, and no value
        raise KubeconfigError(f"{owner} is malformed: {error}") from None


def _with_absolute_paths(fields: dict[Any, Any], folder: Path) -> dict[Any, Any]:
    fields = dict(fields)
    for key in _PATH_KEYS:
        if fields.get(key) and isinstance(fields[key], str):
            fields[key] = _absolute(fields[key], folder)
    match fields.get("exec"):
        case {"command": str(command)} if "/" in command:  # a bare name is looked for on PATH
            fields["exec"] = fields["exec"] | {"command": _absolute(command, folder)}
    return fields


def _absolute(path: str, folder: Path) -> str:
    """As in Go, a `..` undoes the name before it, even if that is a symbolic link."""
    if "\0" in path:
        raise KubeconfigError(f"{path!r} is not a path")
    if Path(path).is_absolute():
        return path
    return os.path.normpath(folder / path)
