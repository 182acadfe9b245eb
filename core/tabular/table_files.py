"""Reads a table file as UTF-8 blocks, within a limit on decompression."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ..byte_order_mark import strip_bom
from ..errors import SettingsError

# Data may expand to the larger of these two; real tables compress about tenfold.
MAX_COMPRESSION_RATIO = 100
MIN_EXPANSION_LIMIT_BYTES = 256 << 20
ZIP_SIGNATURE = b"PK\x03\x04"
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


class ParseError(Exception):
    """Why a file cannot be parsed. Unlike `message`, `reason` never quotes a cell."""

    def __init__(self, reason: str, message: str | None = None) -> None:
        super().__init__(message or reason)
        self.reason = reason


@dataclass(frozen=True)
class TextEncoding:
    name: str = "utf-8"
    setting: str = ""  # the setting or option that sets `name`, if there is one

    def __post_init__(self) -> None:
        try:
            "".encode(self.name)
        except (LookupError, ValueError):
            raise SettingsError(
                f"{self.setting} cannot be {self.name!r}; "
                "name a text encoding such as utf-8, cp1252 or utf-16."
            ) from None

    def describe_mismatch(self, file_name: str) -> str:
        message = f"{file_name} is not {self.name} text, or is truncated; save it as CSV UTF-8"
        if self.setting:
            message += f", or set {self.setting} to its encoding, such as cp1252 or utf-16"
        return f"{message}."


UTF8 = TextEncoding()


def check_expansion(compressed_bytes: int, decompressed_bytes: int) -> None:
    limit = max(MIN_EXPANSION_LIMIT_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes)
    if decompressed_bytes > limit:
        raise ParseError(
            f"it expands to over {MIN_EXPANSION_LIMIT_BYTES >> 20} MiB and over "
            f"{MAX_COMPRESSION_RATIO} times its size, the limit for a compressed table"
        )


def read_blocks(path: Path, block_bytes: int) -> Iterator[bytes]:
    """Yield the content of `path`, decompressed according to its suffix."""
    with pa.OSFile(str(path)) as file:
        stream, total_bytes = pa.input_stream(file, _CODECS.get(path.suffix)), 0
        while True:
            try:
                block = stream.read(block_bytes)
            except OSError as error:  # how Arrow reports truncated compressed data
                raise ParseError(str(error)) from None
            if not block:
                return
            total_bytes += len(block)
            check_expansion(file.tell(), total_bytes)
            yield block


def read_utf8_blocks(path: Path, encoding: TextEncoding, block_bytes: int) -> Iterator[bytes]:
    """Yield the text of `path` in UTF-8, without a byte-order mark."""
    blocks = read_blocks(path, block_bytes)
    if codecs.lookup(encoding.name).name != "utf-8":
        blocks = codecs.iterencode(codecs.iterdecode(blocks, encoding.name), "utf-8")
    yield strip_bom(next(blocks, b""))
    yield from blocks
