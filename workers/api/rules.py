"""Each route names its rule by taking one of these as an argument. A route that takes none is refused."""

from typing import Annotated

from fastapi import Depends, Request

from nodemend._errors import ForbiddenError
from nodemend.workers.api.actor import Actor
from nodemend.workers.api.call import Call
from nodemend.workers.api.guard import PUBLIC
from nodemend.workers.api.reader import Reader


def _call(request: Request) -> Call:
    call: Call = request.state.call
    return call


def _for_lists(request: Request) -> Reader:
    """The caller may `get` some pool. The route shows only those."""
    reader = Reader.of(_call(request))
    reader.require_some()
    return reader


def _for_nodes(request: Request) -> Reader:
    """The route requires `get` on the pool of each node or run that is named."""
    return Reader.of(_call(request))


async def _for_changes(request: Request) -> Actor:
    """The verbs depend on the body and on the node, so the Actor checks them."""
    return Actor(_call(request))


Lists = Annotated[Reader, Depends(_for_lists)]
Nodes = Annotated[Reader, Depends(_for_nodes)]
Acts = Annotated[Actor, Depends(_for_changes)]
_RULES = (_for_lists, _for_nodes, _for_changes)


async def require_a_rule(request: Request) -> None:
    route = request.scope["route"]
    if request.scope["path"] not in PUBLIC and not any(one.call in _RULES for one in route.dependant.dependencies):
        raise ForbiddenError("this route has no rule, so nobody may use it")
