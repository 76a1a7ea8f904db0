"""An inventory: which machine is each Node's. One mistake makes all of it unusable, since a row may have slipped."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from nodemend.providers import _files
from nodemend.providers._addresses import NODE_NAME, Address
from nodemend.providers._errors import InventoryError, NoAddressError
from nodemend.providers._inventory_rows import Row, read_rows

MOST_BYTES = 2 << 20


@dataclass(frozen=True)
class Target:
    """A machine, and the login for it."""

    address: Address | None  # some fence agents need none
    system: str = ""
    username: str = ""
    password_file: Path | None = None

    @property
    def device(self) -> str:
        return self.address.device if self.address else ""

    @property
    def systems(self) -> set[str]:
        """In one spelling. A fence agent takes several plugs, with commas between them."""
        names = (name.strip().rpartition("/")[2].lower() for name in self.system.split(","))
        return {name.lstrip("0") or "0" for name in names if name}

    @property
    def machine(self) -> str:
        """The same for all ways of writing this address and system."""
        return " ".join([self.device, *sorted(self.systems)]).strip()

    def password(self) -> str:
        if self.password_file is None:
            return ""
        return _files.read_secret(self.password_file, "password_file")


class Inventory:
    """Each use reads the file, since its size and time can stay the same through a change. Only a change is parsed."""

    def __init__(self, path: Path, target_of: Callable[[Row], Target]) -> None:
        self._path, self._target_of = path, target_of
        self._lock = threading.Lock()
        self._data: bytes | None = None
        self._targets: Mapping[str, Target] = {}
        self._mistake = ""

    def find(self, name: str) -> Target:
        targets = self.read()
        if name in targets:
            return targets[name]
        if name.partition(".")[0] in targets:
            raise NoAddressError(f"inventory {self._path} has only this Node's short name; write its whole name")
        raise NoAddressError(f"inventory {self._path} does not list this Node; add it")

    def read(self) -> Mapping[str, Target]:
        with self._lock:
            data = _files.read_bytes(self._path, "inventory", MOST_BYTES)
            if data != self._data:
                try:
                    self._targets, self._mistake = self._checked(read_rows(data, self._path.suffix)), ""
                except ValueError as error:
                    self._targets, self._mistake = {}, str(error)
                self._data = data
            if self._mistake:
                raise InventoryError(f"inventory {self._path}: {self._mistake}")
            return self._targets

    def _checked(self, rows: Iterable[Row]) -> dict[str, Target]:
        targets: dict[str, Target] = {}
        lines: dict[str, int] = {}
        owners: dict[str, dict[str, Row]] = defaultdict(dict)  # by device, then by system
        for row in rows:
            target = self._target(row)
            if row.node in lines:
                raise ValueError(f"line {row.line}: {row.node} is on line {lines[row.node]} too; keep one")
            _claim(owners[target.device], target, row)
            targets[row.node], lines[row.node] = target, row.line
        if not targets:
            raise ValueError("it lists no node")
        return targets

    def _target(self, row: Row) -> Target:
        if not row.node:
            raise ValueError(f"line {row.line}: node is missing")
        if not NODE_NAME.fullmatch(row.node):
            raise ValueError(f"line {row.line}: node is not a Node's name, which has only letters, digits, - and .")
        if not row.address:
            raise ValueError(f"line {row.line}: {row.node} has no address; give one, or remove the line")
        try:
            return self._target_of(row)
        except ValueError as error:
            raise ValueError(f"line {row.line}: {error}") from None


def _claim(owners: dict[str, Row], target: Target, row: Row) -> None:
    """A row without a system could lead to any machine at its address, and so must have the address to itself."""
    for system in target.systems or {""}:
        if other := owners.get(system):
            raise ValueError(
                f"line {row.line}: {row.node} has the same address and system as {other.node} on line {other.line}; "
                "correct one, or give each its own system"
            )
        if owners and (not system or "" in owners):
            other = next(iter(owners.values()))
            raise ValueError(
                f"line {row.line}: {row.node} has the same address as {other.node} on line {other.line}, "
                "and one of them has no system; give each its own"
            )
        owners[system] = row
