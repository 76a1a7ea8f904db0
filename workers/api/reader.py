"""What a caller may see: the pools that they may `get`, and nothing of the others."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from nodemend._client.results import run_from, run_json
from nodemend._decisions.rights import ALL_POOLS, GET, Need
from nodemend._errors import ForbiddenError, UnavailableError
from nodemend._kube import reviews
from nodemend._records.history import AuditEntry
from nodemend._records.reports import Fleet, Preview, Roll
from nodemend._records.status import Status, TimelineItem
from nodemend._store import status_store
from nodemend._values import phrases
from nodemend.config.pools import DEFAULT
from nodemend.workers.api.call import Call
from nodemend.workers.api.directory import Listed
from nodemend.workers.api.live import Rendered

T = TypeVar("T", Status, TimelineItem)

_NAME = re.compile(r"[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?")
# Where a message has nothing but names, so that those of deleted Nodes can be told too; and what stands between them.
_BEFORE_A_LIST = "|".join(map(re.escape, (phrases.PLACES_TAKEN, phrases.THE_CANARY, phrases.RETRY, phrases.FOR_NODE)))
_LISTS = re.compile(rf"({_BEFORE_A_LIST})(.+?)(?=[;`]| has |, which |\)[;\n]|$)")
_IN_A_LIST = re.compile(rf"\([^)]*\)?| and (?:\d+ more)?|(?P<name>{_NAME.pattern})")
_HIDDEN = "another pool's node"


class Reader:
    def __init__(self, call: Call, pools: frozenset[str] | None) -> None:
        """None stands for all pools, those of the past too."""
        self.call, self.services, self.pools = call, call.services, pools
        self._deleted: dict[str, bool] = {}

    @classmethod
    def of(cls, call: Call) -> "Reader":
        """Asks the API server."""
        assert call.user is not None
        ask, names = call.services.reviews.allowed, call.services.pools
        if reviews.answers([ask(call.user, GET, "pools")])[0]:
            return cls(call, None)
        call.services.require_the_leaders_pools()
        allowed = reviews.answers([ask(call.user, GET, "pools", name) for name in names])
        return cls(call, frozenset(name for name, yes in zip(names, allowed, strict=True) if yes))

    def may_get(self, pool: str) -> bool:
        return self.pools is None or pool in self.pools

    def require(self, pool: str, node: str = "") -> None:
        if not self.may_get(pool):
            self.call.asked = [replace(self.call.record(self.call.route), node=node, pool=pool)]
            raise forbidden(self.call, [(Need(GET, pool), node)])

    def require_some(self) -> None:
        if self.pools is not None:
            self.services.directory.require_fresh()
            if not self.pools:
                raise ForbiddenError(
                    f"{self.call.name} lacks the verb `get` on the pool {self.services.pools[0]}, and on any other; "
                    "a role counts only through a ClusterRoleBinding"
                )

    def among(self, asked: Iterable[str]) -> tuple[str, ...] | None:
        """The pools for a list: those that were asked for, or else all that may be seen."""
        for pool in (named := tuple(asked)):
            self.require(pool)
        return named or (None if self.pools is None else tuple(sorted(self.pools)))

    def require_nodes(self, names: list[str]) -> dict[str, Listed | None]:
        found = self.services.directory.current(names)
        for name, listed in found.items() if self.pools is not None else ():
            self.require(pool_of_node(self.call, name, listed), name)
        return found

    def sees(self, status: Status) -> bool:
        """A run stays its own pool's. While it lasts, it also shows to the pool that its node has moved to."""
        directory = self.services.directory
        if self.may_get(directory.pool_of(status)):
            return True
        listed = directory.get(status.node)
        return status.ended is None and listed is not None and self.may_get(listed.pool)

    def sees_roll(self, roll: Roll) -> bool:
        return self.pools is None or bool(roll.pools and self.pools.issuperset(roll.pools))

    def run(self, found: Status | Rendered, *, full: bool = False) -> msgspec.Raw:
        status = found.status if isinstance(found, Rendered) else found
        shown = self._without_others(status, status.node)
        if self.pools is not None:
            timeline = [self._without_others(item, status.node) for item in status.timeline]
            if timeline != status.timeline:
                shown = replace(shown, timeline=timeline)
        if isinstance(found, Rendered) and shown is status and not full:
            return found.json()
        return msgspec.Raw(run_json(run_from(shown, None), full=full))

    def preview(self, preview: Preview) -> Preview:
        return preview if self.pools is None else replace(preview, why=self._hide(preview.why, preview.node))

    def entry(self, entry: AuditEntry) -> AuditEntry:
        """The refusal of a batch can name nodes of several pools."""
        return entry if self.pools is None else replace(entry, detail=self._hide(entry.detail, entry.node or ""))

    def fleet(self) -> Fleet | None:
        """Its totals and limits stay, since they hold every pool's runs."""
        fleet = self.services.session.fleet()
        if fleet is None or self.pools is None:
            return fleet

        def shows(node: str) -> bool:
            return self.may_get(pool_of_node(self.call, node, self.services.directory.get(node)))

        of_nodes = {what: why for what, why in fleet.set_aside.items() if what.startswith(phrases.NODE)}
        places = {node: state for node, state in fleet.places.items() if shows(node)}
        return replace(
            fleet,
            places=places,
            other_places=len(fleet.places) - len(places),
            set_aside={what: why for what, why in of_nodes.items() if shows(what.removeprefix(phrases.NODE))},
            pools=tuple(pool for pool in fleet.pools if self.may_get(pool.name)),
            rolls=tuple(filter(self.sees_roll, fleet.rolls)),
            lemons=tuple(lemon for lemon in fleet.lemons if self.may_get(lemon.pool)),
        )

    def _without_others(self, said: T, own: str) -> T:
        """Why a run is queued can name the nodes that have the places."""
        if self.pools is None or said.state != "queued" or (message := self._hide(said.message, own)) == said.message:
            return said
        summary, details = said.summary and self._hide(said.summary, own), said.details
        return replace(
            said, message=message, summary=summary, details=details and tuple(self._hide(one, own) for one in details)
        )

    def _hide(self, text: str, own: str) -> str:
        def shown(word: re.Match[str]) -> str:
            listed = self.services.directory.get(word[0])
            return _HIDDEN if listed and word[0] != own and not self.may_get(listed.pool) else word[0]

        def if_deleted(item: re.Match[str]) -> str:
            is_gone = item["name"] not in (None, own) and not self.services.directory.get(item["name"])
            return _HIDDEN if is_gone and not self._was_in_sight(item["name"]) else item[0]

        return _NAME.sub(shown, _LISTS.sub(lambda found: found[1] + _IN_A_LIST.sub(if_deleted, found[2]), text))

    def _was_in_sight(self, name: str) -> bool:
        if name not in self._deleted:
            self._deleted[name] = False
            with suppress(UnavailableError), self.services.session.reaching():
                last = status_store.latest(self.services.session.redis, name)
                self._deleted[name] = last is not None and self.may_get(last.pool or DEFAULT)
        return self._deleted[name]


def pool_of_node(call: Call, name: str, listed: Listed | None) -> str:
    """A Node that is gone may still have a place and a last run, which are its old pool's."""
    if listed:
        return listed.pool
    with call.services.session.reaching():
        last = status_store.latest(call.services.session.redis, name)
    return (last and last.pool) or DEFAULT


def forbidden(call: Call, lacking: Iterable[tuple[Need, str]]) -> ForbiddenError:
    """Each need comes with a node that it is for, or with none."""
    nodes: dict[tuple[str, str], tuple[Need, str]] = {}
    for need, node in lacking:
        nodes.setdefault((need.verb, need.pool), (need, node))
    parts = []
    for need, node in list(nodes.values())[:8]:
        unknown = ", which is no Node" if node and not call.services.directory.get(node) else ""
        if need.pool not in (*call.services.pools, ALL_POOLS) and not node:
            parts.append(f"{need}, which is not in the settings")
        else:
            parts.append(f"{need} {phrases.FOR_NODE}{node}{unknown})" if node else str(need))
    return ForbiddenError(f"{call.name} lacks {'; and '.join(parts)}")
