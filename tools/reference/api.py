"""The API page, from the OpenAPI document."""

import json
from collections.abc import Iterator
from typing import Any, cast

from nodemend.workers.api.app import create
from tools.reference.markdown import bounds, code, either, link, table, text

Json = dict[str, Any]

_INTRODUCTION = """\
This page lists every route of the API, and the objects that they take and return. The same document is served as
`/api/v1/openapi.json`. [How the API behaves](api-behaviour.md) has paging, retries, the stream, errors and limits.
[Access](access.md) has the tokens and verbs, and [JSON output](json.md) the meaning of the fields in an answer."""


def paragraphs() -> list[str]:
    document = create(cast(Any, lambda: None)).openapi()  # it asks for its services only when it is called
    objects = document["components"]["schemas"]
    routes = {
        f"{method.upper()} {path}": operation
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    overview = ([link(code(name), name), _description(route).split("\n\n")[0]] for name, route in routes.items())
    page = ["# API routes", _INTRODUCTION, table(["Route", "Does"], overview), "## Routes"]
    for name, route in routes.items():
        page += [f"### {code(name)}", *_route(route, objects)]
    page += ["## Refusals", "Any route may refuse a call with one of these:", _refusals(routes, objects), "## Objects"]
    for name, schema in sorted(objects.items()):
        if not _is_page(schema):
            page += [f"### {name}", _description(schema), _fields(schema, objects)]
    return page


def _route(route: Json, objects: Json) -> Iterator[str]:
    yield _description(route)
    rows = []
    for one in route.get("parameters", ()):
        meaning = _meaning(one["schema"] | one, required=one["required"] and one["in"] != "path")
        rows.append([code(one["name"]), one["in"], _kind(one["schema"], objects), meaning])
    yield table(["Parameter", "In", "Type", "Meaning"], rows)
    if "requestBody" in route:
        yield f"The body is {_content(route['requestBody'], objects)}."
    for status, answer in route["responses"].items():
        if int(status) >= 400:
            continue
        if "content" in answer:
            yield f"It answers {status} with {_content(answer, objects)}."
        else:
            yield f"It answers {status}."


def _refusals(routes: Json, objects: Json) -> str:
    rows = {
        (status, _description(answer), _content(answer, objects))
        for route in routes.values()
        for status, answer in route["responses"].items()
        if int(status) >= 400
    }
    return table(["Status", "Meaning", "Body"], sorted(rows))


def _content(holder: Json, objects: Json) -> str:
    forms = []
    for media, content in holder["content"].items():
        if media == "application/json":
            forms.append(_kind(content["schema"], objects))
        else:
            forms.append(code(media))
    return either(forms)


def _fields(schema: Json, objects: Json) -> str:
    required = schema.get("required", ())
    rows = (
        [code(name), _kind(field, objects), _meaning(field, required=name in required)]
        for name, field in schema.get("properties", {}).items()
    )
    return table(["Field", "Type", "Notes"], rows)


def _is_page(schema: Json) -> bool:
    return set(schema.get("properties", ())) == {"items", "next"}


def _kind(schema: Json, objects: Json) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        if _is_page(objects[name]):
            return f"a page of {_kind(objects[name]['properties']['items']['items'], objects)}"
        return link(name, name)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return either(dict.fromkeys(_kind(choice, objects) for choice in choices))
    if "enum" in schema:
        return either(map(code, schema["enum"]))
    if "items" in schema:
        return f"list of {_kind(schema['items'], objects)}"
    return str(schema.get("type", "any"))


def _description(described: Json) -> str:
    return text(described.get("description", ""))


def _meaning(schema: Json, *, required: bool) -> str:
    for choice in schema.get("anyOf", ()):
        schema = choice | schema
    least, most = (schema.get(key) and f"{schema[key]:g}" for key in ("minimum", "maximum"))
    sentences = [_description(schema), bounds(least, most)]
    if "maxItems" in schema:
        sentences.append(f"Up to {schema['maxItems']:,} entries.")
    if "maxLength" in schema:
        sentences.append(f"Up to {schema['maxLength']:,} characters.")
    if schema.get("default"):
        sentences.append(f"Default: {code(json.dumps(schema['default']))}.")
    if required:
        sentences.append("Required.")
    return " ".join(sentences)
