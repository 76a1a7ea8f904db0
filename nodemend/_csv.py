"""CSV that a spreadsheet opens as it is meant: in UTF-8, and with no text taken for a formula."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from nodemend._records.history import AuditEntry, Cause, Cure, Figures, Gap, Machine, Report
from nodemend._records.reports import Lemon
from nodemend._text import printable

ReportTable = Literal["pools", "causes", "cures", "machines", "lemons", "gaps"]
Rows = Iterable[Mapping[str, Any]]

AUDIT_COLUMNS = AuditEntry.__struct_fields__
RUN_COLUMNS = (
    *("id", "node", "pool", "action", "state", "code", "message"),
    *("reason", "requested_by", "batch", "created", "ended"),
)
_REPORT_ROWS = {"pools": Figures, "causes": Cause, "cures": Cure, "machines": Machine, "lemons": Lemon, "gaps": Gap}
_BYTE_ORDER_MARK = "\ufeff"  # without it, Excel reads the system's code page
_CELL_ENDS = re.compile(r"(?<=[;\n])")  # where the decimal mark is a comma, Excel splits at these, quoted or not
_FORMULA = re.compile(r"\s*[-=+@]")
_CALL = re.compile(r'[\s"]*(=|[-+@].*[(|!])')  # narrower, since prose has dashes


def encode(columns: Sequence[str], pages: Iterable[Rows]) -> Iterator[bytes]:
    """The header, then a piece for each page. The rows hold JSON values."""
    yield (_BYTE_ORDER_MARK + _lines([columns])).encode()
    for rows in pages:
        yield _lines([_cell(row[column]) for column in columns] for row in rows).encode()


def of_a_report(report: Report, table: ReportTable) -> bytes:
    return b"".join(encode(_REPORT_ROWS[table].__struct_fields__, [report.to_dict()[table]]))


def _lines(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").removesuffix(".")
    if isinstance(value, dict | bool):
        return json.dumps(value, ensure_ascii=True) if value != {} else ""
    if not isinstance(value, str):
        return value
    first, *others = _CELL_ENDS.split("\n".join(map(printable, value.split("\n"))))
    return _defused(first, _FORMULA) + "".join(_defused(part, _CALL) for part in others)


def _defused(text: str, danger: re.Pattern[str]) -> str:
    return f"'{text}" if danger.match(unicodedata.normalize("NFKC", text)) else text
