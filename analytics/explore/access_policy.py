"""Decides whether a server has the parts site, which exposes the catalogue to all clients."""

import os
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any

from ...core.errors import SettingsError

if TYPE_CHECKING:
    from starlette.routing import Route

    from ...serving.app import Extension


def get_page_extension(host: str, requested: bool | None) -> "Extension | None":
    """Return the server extension that adds the page, or None if the page is disabled.

    It is always disabled in production. Elsewhere `requested` decides; if that is None, the page is
    enabled only if `host` is a loopback address.
    """
    if reason := _detect_production():
        if requested:
            raise SettingsError(
                f"The page is disabled in production, and {reason}; remove --explore."
            )
        return None
    if requested is None:
        requested = _is_loopback(host)
    return _create_routes if requested else None


def _detect_production() -> str | None:
    """Return the evidence that this is a production environment, or None."""
    if vertex_variables := sorted(name for name in os.environ if name.startswith("AIP_")):
        return f"Vertex's {vertex_variables[0]} is set"
    if os.environ.get("PARTREC_SERVING_IMAGE") == "1":  # set in deploy/serving.Dockerfile
        return "this is the serving image (PARTREC_SERVING_IMAGE=1)"
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _create_routes(*arguments: Any) -> list["Route"]:
    # Deferred until the server has set its libraries' environment variables.
    from .routes import create_page_routes

    return create_page_routes(*arguments)
