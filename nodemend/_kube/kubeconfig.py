"""Reads a context from a list of kubeconfig files, by kubectl's rules.

The same KUBECONFIG must mean the same cluster and user here as it does to kubectl, or a reboot meant for staging
happens in production. The Kubernetes client lets the last file choose the context, so the files are merged here:

- A file that is missing or empty is skipped.
- The first file that sets `current-context` chooses it.
- The first file that defines a cluster, a user or a context gives all of it. Later files add no fields to it.
- A relative path starts from the folder of the file that has the entry.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml

from nodemend._errors import InvalidInputError

_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_TEXT_KEYS = (*_PATH_KEYS, "cluster", "user", "server", "proxy-url", "tls-server-name", "token", "username", "password")


class KubeconfigError(Exception):
    """Why a context cannot be used. The text holds no secret, and leaves it to the caller to name the files."""


@dataclass(frozen=True, repr=False)
class Context:
    """The entries have the file's own keys, without the empty ones, and absolute paths."""

    name: str
    cluster: dict[str, Any]
    user: dict[str, Any]


class _Named(msgspec.Struct):
    name: str = ""
    cluster: dict[str, Any] | None = None
    user: dict[str, Any] | None = None
    context: dict[str, Any] | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    clusters: list[_Named] | None = None
    users: list[_Named] | None = None
    contexts: list[_Named] | None = None


class _YamlLoader(yaml.SafeLoader):
    """Leaves a value that looks like a date as text, which it is to kubectl."""


_YamlLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_context(paths: Sequence[Path], name: str | None) -> Context | None:
    """The context of that name, or else the current one. None if the files define nothing at all."""
    files = {path: _read(path) for path in paths}
    if not any(file.current_context or file.clusters or file.users or file.contexts for file in files.values()):
        return None
    for file in files.values():
        name = name or file.current_context
    if not name:
        raise KubeconfigError("it sets no current-context; choose one with --context")
    context = _first_entry(files, "context", name)
    if context is None:
        raise KubeconfigError(f"it has no context {name}")
    cluster = _first_entry(files, "cluster", context.get("cluster", ""))
    if cluster is None or "server" not in cluster:
        raise KubeconfigError(f"the context {name} has no cluster with a server")
    user = _first_entry(files, "user", context.get("user", ""))
    return Context(name, cluster, user or {})  # behind `kubectl proxy`, say, no user is needed


def _read(path: Path) -> _File:
    try:
        return msgspec.convert(_parse(path.read_bytes()) or {}, _File)
    except FileNotFoundError:
        return _File()
    except OSError as error:
        raise InvalidInputError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except msgspec.ValidationError as error:  # it names a place and a type, and no value
        raise InvalidInputError(f"{path} is not a valid kubeconfig: {error}") from None
    except (yaml.YAMLError, ValueError):  # their text may quote a token
        raise InvalidInputError(f"{path} is not a valid kubeconfig") from None


def _parse(data: bytes) -> object:
    """Both parsers take a byte order mark and CRLF. Of several YAML documents, kubectl reads the first."""
    with suppress(ValueError):
        return json.loads(data)  # PyYAML refuses JSON that is indented with tabs
    return next(yaml.load_all(data, _YamlLoader), None)


def _first_entry(files: dict[Path, _File], kind: str, name: str) -> dict[str, Any] | None:
    """`kind` is cluster, user or context."""
    for path, file in files.items():
        matches = [named for named in getattr(file, f"{kind}s") or [] if named.name == name]
        if len(matches) > 1:
            raise KubeconfigError(f"{path} defines the {kind} {name} more than once")
        if matches:
            fields = getattr(matches[0], kind) or {}
            entry = {key: value for key, value in fields.items() if value not in (None, "")}
            _check_text(entry, f"the {kind} {name}")
            _resolve_paths(entry, path.absolute().parent)
            return entry
    return None


def _check_text(entry: dict[str, Any], owner: str) -> None:
    for key in _TEXT_KEYS:
        if key in entry and not isinstance(entry[key], str):
            raise KubeconfigError(f"the {key} of {owner} is not text")


def _resolve_paths(entry: dict[str, Any], folder: Path) -> None:
    for key in _PATH_KEYS:
        if key in entry:
            entry[key] = str(folder / entry[key])
    match entry.get("exec"):
        case {"command": str(command)} if "/" in command:  # a bare name is looked for on PATH
            entry["exec"] = entry["exec"] | {"command": str(folder / command)}
