"""The FastAPI application."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from itertools import islice

from anyio import to_thread
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import JSONResponse, PlainTextResponse, Response

from nodemend._errors import InvalidInputError
from nodemend._text import printable, shorten
from nodemend._values.problems import explain_each
from nodemend.workers.api import rules
from nodemend.workers.api.call import PREFIX
from nodemend.workers.api.console import Console
from nodemend.workers.api.document import document
from nodemend.workers.api.guard import Guard
from nodemend.workers.api.problems import MalformedError, problem
from nodemend.workers.api.routes import caller, changes, history, requests, status
from nodemend.workers.api.services import Services

_THREADS = 256  # most of them wait for the controller's answer to a command
_ABOUT = "Each call is checked by Kubernetes RBAC, for the resource `pools` in the API group `nodemend.io`."
_PLAIN = {
    "extra_forbidden": f"this route has no such field; {PREFIX}/openapi.json lists those that it has",
    "model_attributes_type": "expected one JSON object",
}


def create(services: Callable[[], Services | None]) -> FastAPI:
    """`services` gives None until the API is connected."""
    app = FastAPI(
        title="nodemend",
        version=version("nodemend"),
        description=_ABOUT,
        dependencies=[Depends(rules.require_a_rule)],
        exception_handlers={RequestValidationError: _invalid, HTTPException: _no_route},
        generate_unique_id_function=lambda route: route.name,
        lifespan=_lifespan,
        openapi_url=None,  # its pages would load scripts from another host
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.openapi = partial(document, app)  # type: ignore[method-assign]
    app.add_middleware(Guard, services=services)
    app.add_middleware(Console)
    app.add_middleware(GZipMiddleware, compresslevel=4)
    for part in (requests, status, history, changes, caller):
        app.include_router(part.router, prefix=PREFIX)

    @app.get("/healthz", include_in_schema=False)
    async def health() -> Response:
        """It does not depend on the database, since requests do not."""
        return PlainTextResponse("ok\n") if services() else PlainTextResponse("not connected yet\n", 503)

    @app.get("/openapi.json", include_in_schema=False)
    @app.get(f"{PREFIX}/openapi.json", include_in_schema=False)
    def openapi() -> Response:
        return JSONResponse(app.openapi())

    return app


@asynccontextmanager
async def _lifespan(_: FastAPI) -> AsyncIterator[None]:
    to_thread.current_default_thread_limiter().total_tokens = _THREADS
    yield


async def _invalid(_: Request, error: RequestValidationError) -> Response:
    """It raises, so that the guard answers and audits."""
    found = error.errors()
    if found[0]["type"] == "json_invalid":
        raise MalformedError("body: expected one JSON object")
    plain = (one | {"loc": one["loc"][1:] or one["loc"], "msg": _PLAIN.get(one["type"], one["msg"])} for one in found)
    raise InvalidInputError(explain_each(islice(plain, 10)))


async def _no_route(request: Request, error: HTTPException) -> Response:
    text = f"{shorten(printable(request.scope['path']), 200)}: {error.detail}; {PREFIX}/openapi.json lists the routes"
    return problem(error.status_code, "invalid", text, dict(error.headers or {}))
