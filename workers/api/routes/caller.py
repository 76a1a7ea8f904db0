"""The routes about the caller: signing in, their verbs, and what they can ask for on a node."""

from fastapi import APIRouter
from msgspec import Struct
from starlette.responses import Response

from nodemend._decisions import rights
from nodemend._decisions.choices import Choice, Situation, choices
from nodemend._errors import InvalidInputError
from nodemend._records.intake import Command, Request
from nodemend._records.questions import Page
from nodemend._store import status_store
from nodemend._values.actions import ACTIONS
from nodemend._values.codes import Code
from nodemend.workers.api import rules, sign_in
from nodemend.workers.api.document import answers, json
from nodemend.workers.api.effects import effect
from nodemend.workers.api.models import NodeInPath
from nodemend.workers.api.reader import pool_of_node

router = APIRouter()

_HARMLESS_VERBS = ("cordon", rights.STEER)


class Caller(Struct):
    user: str
    verbs: dict[str, list[str]]
    """By pool. Those under `*` hold for all pools, and are not repeated. A pool with none is left out."""


class Session(Struct):
    token: str | None
    """To send as the bearer. It means nothing to the API server."""


class NodeAction(Struct):
    action: str
    """A request's action, or a command."""
    force: bool
    confirm_off: bool
    effect: str
    """What it will do."""
    dangerous: bool
    """Whether it evicts pods, touches the power, lets a Node go or passes a safeguard."""
    forbidden: str | None
    """Which verbs the caller lacks for it."""


@router.get("/me", **answers(Caller))
def me(actor: rules.Acts) -> Response:
    """Who the caller is, and which verbs they have. It needs none."""
    return json(Caller(actor.call.name, actor.all_verbs()))


@router.post("/sign-in", **answers(Session))
def begin_session(actor: rules.Acts) -> Response:
    """Exchange the code of the link that `nodemend up` prints, sent as the bearer, for a session's token."""
    if not sign_in.is_code(code := actor.call.token or ""):
        raise InvalidInputError("this route takes the code of a sign-in link; other tokens need no exchange")
    return json(Session(actor.call.services.sign_in.exchange(code)))


@router.post("/sign-out", **answers(Session))
def end_session(actor: rules.Acts) -> Response:
    """End the session whose token is the bearer. A Kubernetes token is not affected."""
    actor.call.services.sign_in.end(actor.call.token or "")
    return json(Session(None))


@router.get("/nodes/{node}/actions", **answers(Page[NodeAction]))
def actions(reader: rules.Nodes, actor: rules.Acts, name: NodeInPath) -> Response:
    """The requests and commands that apply to a node now, and whether the caller may send them."""
    listed, session = reader.require_nodes([name])[name], reader.services.session
    with session.reaching():
        status = status_store.latest(session.redis, name)
    fleet = session.fleet()
    situation = Situation(
        run=status if status and status.ended is None else None,
        ready=listed and listed.ready,
        exclusion=listed.exclusion if listed else Code.NODE_NOT_FOUND,
        has_place=bool(fleet and fleet.places.get(name) in ("lost", "terminated")),
        has_faults=any(not fault.dismissed for fault in session.faults(name)),
        cordoned=bool(listed and listed.cordoned),
        deleting=bool(listed and listed.deleting),
    )
    found, record = choices(situation), listed.run if listed else None
    inputs = [_input_for(choice, name, actor.call.name) for choice in found]
    checked, shown = actor.check(pool_of_node(actor.call, name, listed), record, inputs), []
    for choice, (needs, forbidden) in zip(found, checked, strict=True):
        lets_it_go = situation.deleting and choice.action == "release"
        dangerous = lets_it_go or any(need.verb not in _HARMLESS_VERBS for need in needs)
        shown.append(NodeAction(*choice, effect(choice, situation, record, needs), dangerous, forbidden))
    return json(Page(shown))


def _input_for(choice: Choice, node: str, user: str) -> Request | Command:
    if choice.action in ACTIONS:
        return Request(id="", node=node, by=user, action=choice.action, force=choice.force)
    return Command(id="", node=node, by=user, verb=choice.action, force=choice.force, confirm_off=choice.confirm_off)
