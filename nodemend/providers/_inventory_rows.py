"""The rows of an inventory, from CSV or YAML as people save them. An error quotes no cell, which may be a password."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

import yaml


class Row(NamedTuple):
    line: int
    node: str = ""
    address: str = ""
    system: str = ""
    username: str = ""
    password_file: str = ""


_COLUMNS = {name.replace("_", ""): name for name in Row._fields[1:]}
_MISTAKEN = {"user": "username", "login": "username", "plug": "system"}
_SECRET = re.compile(r"passw|pwd|secret|^pass$")
_PADDING = " \t\r\n\u00a0\u202f\u3000\u200b\u200e\u200f\ufeff"
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # lines, which leaves room for a title and comments
_END = "the end of the inventory"
_YAML_FORM = "write a list of entries with node and address, or a mapping from each node to its entry"


def read_rows(data: bytes, suffix: str) -> Iterator[Row]:
    """Raises ValueError. Bytes of a legacy encoding do no harm in the columns that are not read."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError("it is a workbook; save it as CSV")
    text = data.decode(json.detect_encoding(data), errors="replace")
    if not text.strip(_PADDING):
        raise ValueError("it is empty")
    if suffix.lower() in (".yaml", ".yml", ".json"):
        return _yaml_rows(text)
    lines = io.StringIO(text.rstrip("\x1a"), newline=None).readlines()
    if header := _find_header(lines):
        return _csv_rows(lines, *header)
    if suffix.lower() in (".csv", ".tsv"):
        fix = "rename your headings, or begin it with the line node,address"
        raise ValueError(f"it has no header with the columns node and address; {fix}")
    return _yaml_rows(text)


def _key(heading: str) -> str:
    return re.sub(r"[^a-z0-9]", "", heading.lower())


def _columns(headings: Sequence[str], line: int) -> dict[str, int]:
    """Where each of our columns is. Others are passed over, unless they look like a slip."""
    keys = [_key(heading) for heading in headings]
    absent = [key for key in _COLUMNS if key not in keys]
    for key in keys:
        if key in _COLUMNS:
            if keys.count(key) > 1:
                raise ValueError(f"line {line}: {_COLUMNS[key]} is given twice; keep one")
        elif _SECRET.search(key):
            raise ValueError(
                f"line {line}: an inventory must hold no password; put each in a file, and name that in password_file"
            )
        elif meant := get_close_matches(_MISTAKEN.get(key, key), absent, n=1, cutoff=0.8):
            raise ValueError(f"line {line}: {key} is not read; name it {_COLUMNS[meant[0]]}, or something unlike that")
    return {_COLUMNS[key]: index for index, key in enumerate(keys) if key in _COLUMNS}


def _row(line: int, cells: dict[str, str]) -> Row:
    cells = {name: cell.strip(_PADDING) for name, cell in cells.items()}
    for name, cell in cells.items():
        if "\ufffd" in cell:
            raise ValueError(f"line {line}: {name} has a character in an unknown encoding; save the file as UTF-8")
        if not cell.isprintable():
            raise ValueError(f"line {line}: {name} has a line break or an invisible character; type it again")
        if re.search("[{}]", cell):
            raise ValueError(f"line {line}: {name} has braces, but an inventory has no templates; write it out")
    row = Row(line, **cells)
    return row._replace(node=row.node.lower())


def _is_header(cells: Sequence[str]) -> bool:
    return {"node", "address"} <= {_key(cell) for cell in cells}


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """Its index, and its separator. A header that is written as a comment counts only if there is no other."""
    separators = _SEPARATORS
    if named := re.match(r'"?sep=([^"\n])', lines[0], re.IGNORECASE):  # Excel's hint
        separators = named[1] + separators
    candidates = sorted(islice(enumerate(lines), _HEADER_WITHIN), key=lambda one: one[1].lstrip().startswith("#"))
    for index, line in candidates:
        for separator in separators:
            if _is_header(line.split(separator)):
                return index, separator
    return None


def _records(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """With the line on which each begins. A quote that is never closed swallows the end mark."""
    reader = csv.reader([*lines[start:], _END], delimiter=separator, skipinitialspace=separator != " ")
    line = start + 1
    try:
        for cells in reader:
            if start + reader.line_num <= len(lines):
                yield line, [cell.strip(_PADDING) for cell in cells]
            elif line <= len(lines):
                raise ValueError(f"line {line}: a quote is never closed")
            line = start + reader.line_num + 1
    except csv.Error:
        raise ValueError(f"line {line}: a quote is never closed, or a cell is far too long") from None


def _csv_rows(lines: list[str], start: int, separator: str) -> Iterator[Row]:
    records = _records(lines, start, separator)
    header_line, headings = next(records)
    columns = _columns(headings, header_line)
    for line, cells in records:
        if not any(cells) or (cells[0].startswith("#") and not _is_header(cells)):
            continue
        if _is_header(cells):
            if _columns(cells, line) != columns:
                raise ValueError(f"line {line}: this header differs from the one on line {header_line}; keep one")
            continue
        if any(cells[len(headings) :]):
            raise ValueError(f"line {line}: it has more cells than the header; quote a cell that holds a separator")
        used = {name: cells[index] for name, index in columns.items() if index < len(cells)}
        if any(used.values()):
            yield _row(line, used)


def _yaml_rows(text: str) -> Iterator[Row]:
    """From YAML's own nodes, which know their lines, keep a key that is given twice, and leave `010` as it is."""
    try:
        for document in yaml.compose_all(text, yaml.SafeLoader):
            yield from _yaml_entries(document)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line}: it is not YAML; check the indentation, the colons and the quotes") from None
    except (yaml.YAMLError, RecursionError):
        raise ValueError("it is not YAML: it has control characters, or is nested too deeply") from None


def _yaml_entries(document: yaml.Node) -> Iterator[Row]:
    if isinstance(document, yaml.SequenceNode):
        for entry in document.value:
            if not _is_null(entry):
                yield _row(_line(entry), _yaml_cells(entry))
    elif isinstance(document, yaml.MappingNode):
        if len(document.value) == 1 and isinstance(document.value[0][1], yaml.SequenceNode):  # as in `machines:`
            yield from _yaml_entries(document.value[0][1])
            return
        for name, entry in document.value:
            yield _named_entry(name, entry)
    elif not _is_null(document):
        raise ValueError(f"line {_line(document)}: {_YAML_FORM}; or CSV with the header node,address")


def _named_entry(name: yaml.Node, entry: yaml.Node) -> Row:
    node = _yaml_text(name, "node")
    if _key(node) in _COLUMNS or _key(node) == "password":
        raise ValueError(f"line {_line(name)}: {_YAML_FORM}")
    if isinstance(entry, yaml.ScalarNode):
        return _row(_line(name), {"node": node, "address": _yaml_text(entry, "address")})
    cells = _yaml_cells(entry)
    if cells.setdefault("node", node).lower() != node.lower():
        raise ValueError(f"line {_line(name)}: the entry's key and its node differ; keep one")
    return _row(_line(name), cells)


def _yaml_cells(entry: yaml.Node) -> dict[str, str]:
    if not isinstance(entry, yaml.MappingNode):
        raise ValueError(f"line {_line(entry)}: {_YAML_FORM}")
    cells: dict[str, str] = {}
    for key, value in entry.value:
        if key.tag.endswith(":merge"):
            cells |= _merged(value)
    columns = _columns([_yaml_text(key, "a key") for key, _ in entry.value], _line(entry))
    return cells | {name: _yaml_text(entry.value[index][1], name) for name, index in columns.items()}


def _merged(value: yaml.Node) -> dict[str, str]:
    """What `<<: *login` brings."""
    if not isinstance(value, yaml.MappingNode):
        raise ValueError(f"line {_line(value)}: << must name one mapping")
    if sum(key.tag.endswith(":merge") for key, _ in value.value) > 1:
        raise ValueError(f"line {_line(value)}: << is given twice; keep one")
    return _yaml_cells(value)


def _yaml_text(value: yaml.Node, name: str) -> str:
    if not isinstance(value, yaml.ScalarNode):
        raise ValueError(f"line {_line(value)}: {name} must be text; put one with brackets or braces in quotes")
    return "" if _is_null(value) else str(value.value)


def _is_null(value: yaml.Node) -> bool:
    return value.tag.endswith(":null")


def _line(value: yaml.Node) -> int:
    return int(value.start_mark.line) + 1
