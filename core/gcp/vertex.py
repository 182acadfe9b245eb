"""Vertex AI's generated clients, for endpoints and pipelines."""

from collections.abc import Callable
from typing import Any

from .clients import GcpSettings, import_optional, translate_api_errors


def create_vertex_client(service: str, gcp: GcpSettings, version: str = "v1") -> Any:
    """Return a client in `gcp.region` for a `service` such as Model, Endpoint or Pipeline."""
    module = import_optional(f"google.cloud.aiplatform_{version}")
    client_class = getattr(module, f"{service}ServiceClient")
    with translate_api_errors("reach Vertex"):
        return client_class(
            client_options={"api_endpoint": f"{gcp.region}-aiplatform.googleapis.com"}
        )


def list_all_pages(send: Callable[[dict[str, Any]], Any], field: str, **request: Any) -> list[Any]:
    """Concatenate `field` over all pages. The clients' pagers have no retries or timeout."""
    results, token = [], ""
    while True:
        page = send(request | {"page_token": token})
        results += getattr(page, field)
        if not (token := page.next_page_token):
            return results
