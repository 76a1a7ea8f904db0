"""The routes that show the present."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from itertools import islice
from typing import Annotated, TypeVar

from fastapi import APIRouter, Path, Query
from msgspec import Struct
from starlette.responses import Response

from nodemend import _arguments as arguments
from nodemend._advice import next_step_for_node
from nodemend._client.results import Engine, Fault, HeardEvent, run_from
from nodemend._client.wire import WireRun
from nodemend._errors import UnavailableError
from nodemend._history.pages import cursor_for, position_of
from nodemend._records.questions import Page
from nodemend._records.reports import Fleet, Roll
from nodemend._records.status import Status
from nodemend._store import status_store
from nodemend._text import printable
from nodemend._values.selectors import matches
from nodemend.workers.api import live, rules
from nodemend.workers.api.document import answers, json
from nodemend.workers.api.models import Detail, LookupBody, NodeInPath, NodesQuery, RollsQuery, RunsQuery
from nodemend.workers.api.nodes import Node, shown_nodes
from nodemend.workers.api.problems import NotFoundError
from nodemend.workers.api.reader import Reader
from nodemend.workers.api.stages import Stage, stages_of

T = TypeVar("T")

router = APIRouter()

_Detail = Annotated[Detail, Query()]
_RunId = Annotated[str, Path(alias="id", max_length=64)]
_VERSION = version("nodemend")


class About(Struct):
    version: str
    pools: list[str]
    """Those that the caller may `get`."""
    banner: str
    flower: str | None
    """Where a browser finds it. None if there is none."""
    history_problem: str | None
    """Why the history is not being recorded."""


class Label(Struct):
    key: str
    values: int
    """How many different ones it has."""


class NodeStatus(Struct):
    """As `nodemend status NODE -o json` prints it."""

    node: str
    run: WireRun | None
    faults: list[Fault]
    next_step: str | None
    lemon: bool


@router.get("/runs", **answers(Page[WireRun]))
def runs(reader: rules.Lists, query: Annotated[RunsQuery, Query()]) -> Response:
    """The runs that have not ended, oldest first."""
    services, pools = reader.services, reader.among(query.pools) if query.pool else None
    node = None if query.node is None else arguments.node(query.node)

    def wanted(one: live.Rendered) -> bool:
        status = one.status
        if node not in (None, status.node) or (query.state and status.state not in query.state):
            return False
        if (query.batch is not None and not status.is_of(query.batch)) or not reader.sees(status):
            return False
        return pools is None or services.directory.pool_of(status) in pools

    with services.session.reaching():
        ordered, limits = services.live.runs(), status_store.limits(services.session.redis)
    first = bisect_right(ordered, position_of(query.cursor), key=live.order) if query.cursor else 0
    found, more = _page(filter(wanted, islice(ordered, first, None)), query.limit)
    for one in found:
        one.explain(limits)
    cursor = cursor_for(*live.order(found[-1])) if more else None
    return json(Page([reader.run(one, full=query.full) for one in found], cursor))


@router.post("/runs/lookup", **answers(Page[WireRun | None]))
def look_up(reader: rules.Lists, body: LookupBody, query: _Detail) -> Response:
    """Many runs by their ids, in order. One that is not known is null."""
    found = _find(reader, body.ids, passable=(UnavailableError,))
    return json(Page([status and reader.run(status, full=query.full) for status in found]))


@router.get("/runs/{id}", **answers(WireRun))
def run(reader: rules.Lists, run_id: _RunId, query: _Detail) -> Response:
    """A run. For a request that has joined another run, that one."""
    return json(reader.run(_require(reader, run_id), full=query.full))


@router.get("/runs/{id}/stages", **answers(Page[Stage]))
def stages(reader: rules.Lists, run_id: _RunId) -> Response:
    """The stages that a run has been through and those that lie ahead, with their tasks."""
    listed = reader.services.directory.get((status := _require(reader, run_id)).node)
    return json(Page(stages_of(status, listed.run if listed else None)))


@router.get("/rolls", **answers(Page[Roll]))
def rolls(reader: rules.Lists, query: Annotated[RollsQuery, Query()]) -> Response:
    """How far batches have come. One shows only to a caller who may `get` all of its pools."""
    if query.batch is None:
        fleet = reader.fleet()
        return json(Page(list(fleet.rolls) if fleet else []))
    roll = reader.services.session.roll(printable(query.batch))
    return json(Page([roll] if roll and reader.sees_roll(roll) else []))


@router.get("/nodes", **answers(Page[Node]))
def nodes(reader: rules.Lists, query: Annotated[NodesQuery, Query()]) -> Response:
    """The cluster's nodes, by name."""
    directory, pools = reader.services.directory, reader.among(query.pools)
    selector = "" if query.selector is None else arguments.selector(query.selector)
    directory.require_fresh()
    names = directory.names() if query.node is None else [arguments.node(query.node)]
    rest = islice(names, bisect_right(names, position_of(query.cursor)[1]) if query.cursor else 0, None)
    in_pools = (one for one in map(directory.get, rest) if one and (pools is None or one.pool in pools))
    found, more = _page((one for one in in_pools if not selector or matches(selector, one.labels)), query.limit)
    return json(Page(shown_nodes(reader.services, found, query.label), cursor_for(0, found[-1].name) if more else None))


@router.get("/labels", **answers(Page[Label]))
def labels(reader: rules.Lists) -> Response:
    """The keys of the nodes' labels."""
    directory, values = reader.services.directory, defaultdict(set)
    directory.require_fresh()
    for one in map(directory.get, directory.names()):
        for key, value in one.labels.items() if one and reader.may_get(one.pool) else ():
            values[key].add(value)
    return json(Page([Label(key, len(values[key])) for key in sorted(values)]))


@router.get("/nodes/{node}", **answers(NodeStatus))
def node(reader: rules.Nodes, name: NodeInPath, query: _Detail) -> Response:
    """A node's current or last run, its open faults, and what to do next."""
    reader.require_nodes([name])
    session = reader.services.session
    with session.reaching():
        status = status_store.latest(session.redis, name)
    if status and not reader.sees(status):
        status = None
    standing, fleet = session.faults(name), session.fleet()
    advice = next_step_for_node(run_from(status, None) if status else None, standing, fleet)
    lemon = bool(fleet and fleet.lemon(name))
    return json(NodeStatus(name, status and reader.run(status, full=query.full), standing, advice, lemon))


@router.get("/nodes/{node}/events", **answers(Page[HeardEvent]))
def events(reader: rules.Nodes, name: NodeInPath) -> Response:
    """A node's latest health events, newest first."""
    reader.require_nodes([name])
    return json(Page(reader.services.session.events(name)))


@router.get("/fleet", **answers(Fleet | None))
def fleet(reader: rules.Lists) -> Response:
    """The budget, the breaker, the pause, the windows and the lemons. It is null until a controller has led."""
    return json(reader.fleet())


@router.get("/engine", **answers(Engine))
def engine(reader: rules.Lists) -> Response:
    """Which controller leads, and which workers consume."""
    return json(reader.services.session.engine())


@router.get("/about", **answers(About))
def about(reader: rules.Lists) -> Response:
    """What a console needs to know of this installation."""
    services, settings = reader.services, reader.services.settings
    pools = list(filter(reader.may_get, services.pools))
    flower = settings.flower.link
    return json(About(_VERSION, pools, settings.api.banner, flower, services.history_problem or None))


def _require(reader: Reader, run_id: str) -> Status:
    if (status := _find(reader, [run_id], passable=())[0]) is None:
        raise NotFoundError("id: no run has it")
    return status


def _find(reader: Reader, ids: list[str], passable: tuple[type[Exception], ...]) -> list[Status | None]:
    """`passable` are the errors of the history after which Redis's answer will do."""
    services, ids = reader.services, list(map(printable, ids))
    with services.session.reaching():
        found = dict(zip(ids, status_store.find_all(services.session.redis, ids), strict=True))
    if older := [run_id for run_id, status in found.items() if status is None]:
        with suppress(*passable):
            found |= services.answers.runs(older)
    for status in found.values():
        if status and not reader.sees(status):
            reader.require(services.directory.pool_of(status))
    return [found[run_id] for run_id in ids]


def _page(items: Iterable[T], limit: int) -> tuple[list[T], bool]:
    found = list(islice(items, limit + 1))
    return found[:limit], len(found) > limit
