"""Parses JSON or YAML as kubectl's Go libraries do, where PyYAML would give the same text another meaning."""

import json
from contextlib import suppress
from typing import Any

import yaml

_MERGE = "tag:yaml.org,2002:merge"


class _Loader(yaml.CSafeLoader):
    """Go's parser is a port of libyaml. PyYAML's own refuses a tab after a colon or at the end of a line."""

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """In Go a `<<` also overrides the keys that stand above it."""
        pairs = []
        for key, value in node.value:
            part = yaml.MappingNode(node.tag, [(key, value)])
            if key.tag == _MERGE:
                super().flatten_mapping(part)
            pairs += part.value
        node.value = pairs


def _text(_: _Loader, node: yaml.ScalarNode) -> str:
    return str(node.value)


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    if ":" in node.value:  # PyYAML reads 10:30 in base 60
        return _text(loader, node)
    return loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _text)
_Loader.add_constructor("tag:yaml.org,2002:value", _text)
_Loader.add_constructor("tag:yaml.org,2002:int", _integer)


def parse(data: bytes) -> Any:
    """The first document, without its nulls, which Go reads as absent. The ValueError quotes none of the data."""
    with suppress(ValueError):
        return _without_nulls(json.loads(data))
    try:
        return _without_nulls(next(yaml.load_all(data, _Loader), None))
    except yaml.MarkedYAMLError as error:
        if error.problem_mark:
            raise ValueError(f"line {error.problem_mark.line + 1} is not valid YAML") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        pass
    raise ValueError("it is neither YAML nor JSON")


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value
