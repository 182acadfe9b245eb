"""Renders a page's markup, data, scripts and styles as one HTML file."""

import base64
import hashlib
import html
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import msgspec

_SHARED_SCRIPTS = ("elements.js", "tables.js", "charts.js")
_ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E"
    "%3Cpath fill='%232563eb' d='M1 9h4v6H1zM6 5h4v10H6zM11 1h4v14h-4z'/%3E%3C/svg%3E"
)


def read_asset(package: str, name: str) -> str:
    return files(package).joinpath(name).read_text("utf-8")


def render_page(
    *, title: str, body: str, data: Any, scripts: Sequence[str], style: str = ""
) -> str:
    """Return the HTML of a page whose scripts read `data` as the global DATA.

    `body`, `scripts` and `style` are trusted; `data` is not. The Content Security Policy allows
    only the embedded scripts, and no network requests.
    """
    all_scripts = [
        read_asset("plotly", "package_data/plotly.min.js"),
        *(read_asset(__package__, name) for name in _SHARED_SCRIPTS),
        *scripts,
    ]
    policy = (
        f"default-src 'none'; script-src {' '.join(map(_format_csp_hash, all_scripts))}; "
        "style-src 'unsafe-inline'; img-src data: blob:; base-uri 'none'; form-action 'none'"
    )
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{html.escape(title)}</title>",
            f'<link rel="icon" href="{_ICON}">',
            f"<style>\n{read_asset(__package__, 'style.css')}{style}</style>\n</head>\n<body>",
            body,
            _render_json_element("data", msgspec.json.encode(data).decode()),
            _render_json_element("outlines", read_asset(__package__, "outlines.json")),
            *(f"<script>{script}</script>" for script in all_scripts),
            "</body>\n</html>\n",
        ]
    )


def replace_json_element(page: str, element_id: str, data: Any) -> str:
    """Return `page` with `data` as the content of the JSON script element `element_id`."""
    element = _render_json_element(element_id, msgspec.json.encode(data).decode())
    pattern = f'<script type="application/json" id="{element_id}">[^<]*</script>'
    return re.sub(pattern, lambda _: element, page, count=1)


def _render_json_element(element_id: str, text: str) -> str:
    # Escaping "<" prevents the text from closing the element or opening a comment.
    escaped = text.replace("<", "\\u003c")
    return f'<script type="application/json" id="{element_id}">{escaped}</script>'


def _format_csp_hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
