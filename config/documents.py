"""YAML as people type it."""

import re
from collections.abc import Hashable
from typing import Any

import yaml


class _Loader(yaml.SafeLoader):
    """Reads a scalar as anything but text only where that loses nothing.

    YAML 1.1 would turn `17:00` into 1020, `1.10` into 1.1 and `no` into false. Here the field's type decides.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"(?:~|null|Null|NULL|)$",
    "bool": r"(?:true|false)$",
    "int": r"(?:0|-?[1-9][0-9]{0,17})$",
    "merge": r"<<$",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(_pattern), None)


def parse_documents(source: bytes | str) -> list[Any]:
    """The documents that are not empty. An error never quotes the source, which may hold a password."""
    try:
        return [document for document in yaml.load_all(source, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{where}{error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise ValueError(f"not UTF-8 text: {error.reason} at byte {error.position}") from None
    except RecursionError:
        raise ValueError("nested too deeply") from None


def parse_document(source: bytes | str) -> Any:
    documents = parse_documents(source)
    if len(documents) > 1:
        raise ValueError(f"it holds {len(documents)} YAML documents; keep one")
    return documents[0] if documents else None
