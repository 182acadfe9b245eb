"""HTTP routes of the parts site: its assets, and the look-ups that /predict does not offer."""

import asyncio
import json
from collections.abc import Callable
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import Annotated, Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ...recommender.api import MAX_FACETS
from ...recommender.recommender import Recommender
from ...serving.settings import ServerSettings
from .. import web
from ..web.page import read_asset
from .filter_checks import FilterCheck, check_filter
from .summaries import summarize_catalogue, summarize_part

MAX_BODY_BYTES = 1 << 16
MAX_FILTERS = 50
_SHARED_ASSETS = ("style.css", "elements.js")
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_FilterRequest = Annotated[dict[str, list[Any]], msgspec.Meta(max_length=MAX_FILTERS)]


class _PartRequest(msgspec.Struct):
    name: str


def create_page_routes(
    settings: ServerSettings, get_recommender: Callable[[Request], Recommender]
) -> list[Route]:
    """`get_recommender` returns the live one, or raises an error that says why there is none.

    Part ids and filters arrive in POST bodies, because proxies log URLs.
    """

    async def handle_catalogue(request: Request) -> Response:
        summary = await asyncio.to_thread(summarize_catalogue, get_recommender(request))
        return _create_json_response(summary)

    async def handle_part(request: Request) -> Response:
        recommender, body = get_recommender(request), await _read_json(request, _PartRequest)
        return _create_json_response(summarize_part(recommender, body.name))

    async def handle_filters(request: Request) -> Response:
        catalogue = get_recommender(request).catalogue
        filters: dict[str, list[Any]] = await _read_json(request, _FilterRequest)

        def check_filters() -> dict[str, FilterCheck]:
            return {name: check_filter(catalogue, name, terms) for name, terms in filters.items()}

        return _create_json_response(await asyncio.to_thread(check_filters))

    return [
        *_create_asset_routes(settings),
        Route("/explore/catalogue", handle_catalogue),
        Route("/explore/part", handle_part, methods=["POST"]),
        Route("/explore/filters", handle_filters, methods=["POST"]),
    ]


def _create_asset_routes(settings: ServerSettings) -> list[Route]:
    limits = {
        "maxFacets": MAX_FACETS,
        "maxK": settings.max_k,
        "maxHistory": settings.max_history,
        "maxDepth": settings.max_results,
    }
    page = Template(read_asset(__package__, "page.html")).substitute(limits=json.dumps(limits))
    packages = {
        **dict.fromkeys(_SHARED_ASSETS, web.__name__),
        **{file.name: __package__ for file in files(__package__).iterdir()},
    }
    return [
        _create_static_route("/", "text/html", page),
        *(
            _create_static_route(f"/explore/{name}", media_type, read_asset(package, name))
            for name, package in packages.items()
            if (media_type := _MEDIA_TYPES.get(PurePath(name).suffix))
        ),
    ]


def _create_static_route(path: str, media_type: str, text: str) -> Route:
    return Route(path, Response(text, 200, _HEADERS, media_type), methods=["GET"])


def _create_json_response(body: object) -> Response:
    return Response(msgspec.json.encode(body), 200, _HEADERS, "application/json")


async def _read_json(request: Request, body_type: Any) -> Any:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The body is limited to {MAX_BODY_BYTES:,} bytes.")
    try:
        return msgspec.json.decode(body, type=body_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise HTTPException(400, f"The body is invalid: {error}.") from None
