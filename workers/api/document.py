"""Answers are msgspec's types, as in `Client`. This puts their schemas into FastAPI's OpenAPI document."""

from collections.abc import Iterable
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from starlette.responses import Response

from nodemend._client.wire import Problem
from nodemend.workers.api.guard import PUBLIC
from nodemend.workers.api.problems import KINDS

_components: dict[str, Any] = {}
_BEARER = {"type": "http", "scheme": "bearer", "description": "A Kubernetes token, or one for the audience nodemend."}


def schema(kind: Any) -> dict[str, Any]:
    [found], components = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
    _components.update(components)
    return found


def answers(kind: Any, status: int = 200, *, also: Iterable[str] = ()) -> dict[str, Any]:
    """Arguments for a route's decorator. `also` has further media types."""
    content = {"application/json": {"schema": schema(kind)}} if kind else {}
    content |= {media_type: {"schema": {"type": "string"}} for media_type in also}
    return {"status_code": status, "response_class": Response, "responses": {status: {"content": content}}}


def json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def document(app: FastAPI) -> dict[str, Any]:
    if app.openapi_schema:
        return app.openapi_schema
    found = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    content = {"application/json": {"schema": schema(Problem)}}
    problems = {str(kind.status): {"description": kind.meaning, "content": content} for kind in KINDS.values()}
    for path, operations in found["paths"].items():
        for operation in operations.values() if path not in PUBLIC else ():
            operation["responses"] |= problems
            operation["security"] = [{"bearer": []}]
    schemas = found["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    found["components"] = {"schemas": schemas | _components, "securitySchemes": {"bearer": _BEARER}}
    app.openapi_schema = found
    return found
