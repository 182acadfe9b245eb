"""A minimal site that asks partrec for alternatives, renders them, and logs what happens.

Usage: python shop.py LOG_DIRECTORY [SERVER_URL]
"""

import json
import secrets
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from html import escape
from http.cookies import SimpleCookie
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode
from urllib.request import Request, urlopen
from wsgiref.simple_server import make_server

PORT = 8000
TIMEOUT_SECONDS = 5


def format_link(part: dict[str, Any], response_id: str) -> str:
    url = "/part?" + urlencode({"id": part["componentId"], "rec": response_id})
    label = part.get("componentNumber") or part["componentId"]
    return f'<a href="{escape(url)}">{escape(label)}</a>'


class Shop:
    """A WSGI application. `/part?id=ID` is a part's page, and `/order?id=ID` orders the part."""

    def __init__(self, log_directory: str, server_url: str = "http://127.0.0.1:8080") -> None:
        self._log_directory, self._server_url = Path(log_directory), server_url
        self._log_directory.mkdir(parents=True, exist_ok=True)

    def __call__(self, environ: dict[str, Any], start_response: Callable) -> list[bytes]:
        path, parameters = environ["PATH_INFO"], dict(parse_qsl(environ["QUERY_STRING"]))
        cookie = SimpleCookie(environ.get("HTTP_COOKIE", "")).get("session")
        session_id = cookie.value if cookie else secrets.token_hex()
        status = "200 OK"
        if path == "/part" and "id" in parameters:
            body = self._render_part(session_id, parameters["id"], parameters.get("rec"))
        elif path == "/order" and "id" in parameters:
            self._log_event(session_id, "order", relatedComponent={"componentId": parameters["id"]})
            body = "Ordered."
        else:
            status, body = "404 Not Found", "Open /part?id=ID."
        headers = {
            "Content-Type": "text/html; charset=utf-8",
            "Set-Cookie": f"session={session_id}",
        }
        start_response(status, list(headers.items()))
        return [body.encode()]

    def _render_part(self, session_id: str, part_id: str, clicked_id: str | None) -> str:
        # With a recommendationId, this view is a click.
        self._log_event(
            session_id,
            "view",
            relatedComponent={"componentId": part_id},
            recommendationId=clicked_id,
        )
        prediction = self._fetch_prediction(
            similar_to=part_id, k=5, placement="part_page", session_id=session_id
        )
        parts, response_id = prediction["components"], prediction["recommendation_id"]
        if parts:
            part_ids = [part["componentId"] for part in parts]
            self._log_event(
                session_id, "impression", recommendationId=response_id, components=part_ids
            )
        items = "".join(f"<li>{format_link(part, response_id)}" for part in parts)
        return (
            f"<h1>{escape(part_id)}</h1><h2>Alternatives</h2><ol>{items}</ol>"
            f'<form method="post" action="/order?{urlencode({"id": part_id})}">'
            "<button>Order</button></form>"
        )

    def _fetch_prediction(self, **instance: object) -> dict[str, Any]:
        body = json.dumps({"instances": [instance]}).encode()
        request = Request(f"{self._server_url}/predict", body, {"Content-Type": "application/json"})
        with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)["predictions"][0]

    def _log_event(self, session_id: str, event_type: str, **fields: object) -> None:
        now = datetime.now(UTC)
        event = {"date": now.isoformat(), "sessionId": session_id, "eventType": event_type}
        with open(self._log_directory / f"{now.date()}.json", "a", encoding="utf-8") as log:
            print(json.dumps(event | fields), file=log)


if __name__ == "__main__":
    print(f"Open http://127.0.0.1:{PORT}/part?id=ID")
    make_server("127.0.0.1", PORT, Shop(*sys.argv[1:])).serve_forever()
