"""Options and output functions that the commands share."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Optional

import typer

if TYPE_CHECKING:
    from ..pipeline.config.settings import Settings

ConfigOption = Annotated[
    Optional[Path],
    typer.Option("--config", metavar="FILE", help="Settings to use instead of ./partrec.toml."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

# Text from logs must not reach a terminal as escape sequences.
_CONTROL_ESCAPES = {
    code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if code != 0x0A
}


def load_workspace_settings(config: Path | None) -> "Settings":
    from ..core.settings import SETTINGS_FILE
    from ..pipeline.config.settings import load_settings

    return load_settings(config or Path(SETTINGS_FILE))


def escape_control_characters(text: str) -> str:
    return text.translate(_CONTROL_ESCAPES)


def print_message(text: str = "") -> None:
    print(escape_control_characters(text), flush=True)


def print_error(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    import msgspec

    print(msgspec.json.encode(value, enc_hook=str).decode())


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned columns, never wrapped or truncated, so that ids can be copied and piped."""
    lines = [
        ["" if cell is None else escape_control_characters(str(cell)) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(headers, *lines, strict=True)]
    for line in (headers, ["-" * width for width in widths], *lines):
        print("  ".join(map(str.ljust, line, widths)).rstrip())
