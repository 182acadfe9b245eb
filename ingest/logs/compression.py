"""Streaming decompression of log files. The format is identified by its magic number."""

import bz2
import io
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import zstandard
from isal import igzip, isal_zlib

from ...core import storage
from ...core.errors import DataError
from ...core.log_names import is_log_name

BLOCK_BYTES = 1 << 20
# The last block of a truncated stream, so that truncation between two records also gives a reject.
TRUNCATION_MARKER = b"\0"

_MAGIC_BYTES = 10
_INPUT_BYTES = 64 << 10
# zstandard has no max_length. Its ratio is at most 32,768, so this yields at most 32 MiB.
_ZSTD_INPUT_BYTES = 1 << 10
_XZ_MEMORY_LIMIT_BYTES = 256 << 20
_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")


class UnreadableLogError(DataError):
    """The entire file must be quarantined. The message never quotes its content."""


class _CorruptStreamError(Exception):
    """Invalid compressed data, as opposed to an I/O error that a retry could resolve."""


_CODEC_ERRORS: tuple[Any, ...] = (
    _CorruptStreamError,
    igzip.BadGzipFile,
    isal_zlib.error,
    zstandard.ZstdError,
)


def read_members(uri: str) -> Iterator[Iterator[bytes]]:
    """Yield the decompressed blocks of the file at `uri`, or of each member of a zip archive."""
    with storage.open_reader(uri) as file:
        if not file.peek(_MAGIC_BYTES).startswith(_ZIP_MAGICS):
            yield _decompress_file(file)
            return
        with spool_blocks(_read_blocks(file)) as spool, _translate_zip_errors():
            archive = zipfile.ZipFile(spool)
            if "[Content_Types].xml" in archive.namelist():
                raise UnreadableLogError("it is an Office document; save its events as CSV UTF-8")
            for member in sorted(archive.infolist(), key=lambda member: member.filename):
                if is_log_name(member.filename):
                    yield _read_zip_member(archive, member)


@contextmanager
def spool_blocks(blocks: Iterable[bytes]) -> Iterator[IO[bytes]]:
    """Copy `blocks` to an unnamed seekable file, so a killed process leaves no personal data."""
    with tempfile.TemporaryFile() as spool:
        spool.writelines(blocks)
        spool.seek(0)
        yield spool


def _read_blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, BLOCK_BYTES), b"")


def _read_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    # zipfile does not limit the output of its other methods.
    is_supported = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if member.flag_bits & 1 or not is_supported:
        raise UnreadableLogError(
            "its zip is encrypted or uses another method than Deflate; upload it unzipped"
        )
    with _translate_zip_errors(), archive.open(member) as file:
        yield from _decompress_file(file)


@contextmanager
def _translate_zip_errors() -> Iterator[None]:
    try:
        yield
    # Corrupt headers give OSError (a negative offset), ValueError and NotImplementedError too.
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError):
        raise UnreadableLogError("its zip is corrupt or truncated; upload it again") from None


def _decompress_file(file: Any) -> Iterator[bytes]:
    magic = file.peek(_MAGIC_BYTES)
    if magic.startswith(b"\x1f\x8b"):
        # read() would discard its partial output at a premature end.
        chunks = iter(partial(igzip.GzipFile(fileobj=file).read1, BLOCK_BYTES), b"")
        return _join_chunks(chunks, "gzip")
    if magic.startswith(b"BZh") and magic[3:4].isdigit():
        return _join_chunks(_decompress_streams(file, bz2.BZ2Decompressor), "bzip2")
    if magic.startswith(b"\xfd7zXZ\0"):
        create_decompressor = partial(lzma.LZMADecompressor, memlimit=_XZ_MEMORY_LIMIT_BYTES)
        return _join_chunks(_decompress_streams(file, create_decompressor), "xz")
    # pzstd starts with a skippable frame.
    if magic.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
        return _join_chunks(_decompress_zstd(file), "zstd")
    return _read_blocks(file)


def _decompress_streams(
    file: io.BufferedReader, create_decompressor: Callable[[], Any]
) -> Iterator[bytes]:
    """Decompress concatenated streams. BZ2File and LZMAFile would ignore a corrupt later one."""
    decompressor, data = create_decompressor(), b""
    while True:
        if decompressor.eof:
            data = decompressor.unused_data
            while not (data := data.lstrip(b"\0")):  # padding between streams
                if not (data := file.read(_INPUT_BYTES)):
                    return
            decompressor = create_decompressor()
        elif decompressor.needs_input and not (data := file.read(_INPUT_BYTES)):
            raise EOFError
        try:
            yield decompressor.decompress(data, BLOCK_BYTES)
        except (OSError, lzma.LZMAError) as error:  # bz2 raises OSError for corrupt data
            raise _CorruptStreamError from error
        data = b""


def _decompress_zstd(file: io.BufferedReader) -> Iterator[bytes]:
    context = zstandard.ZstdDecompressor()
    frame = context.decompressobj()
    while data := file.read(_ZSTD_INPUT_BYTES):
        while data:
            if frame.eof:
                frame = context.decompressobj()
            yield frame.decompress(data)
            data = frame.unused_data
    if not frame.eof:
        raise EOFError


def _join_chunks(chunks: Iterator[bytes], codec: str) -> Iterator[bytes]:
    """Yield blocks of up to 2 * BLOCK_BYTES, then TRUNCATION_MARKER if the stream is truncated."""
    block = bytearray()
    try:
        for chunk in chunks:
            for start in range(0, len(chunk), BLOCK_BYTES):
                block += chunk[start : start + BLOCK_BYTES]
                if len(block) >= BLOCK_BYTES:
                    yield bytes(block)
                    block.clear()
    except EOFError:
        yield from (bytes(block), TRUNCATION_MARKER)
    except _CODEC_ERRORS:
        raise UnreadableLogError(f"its {codec} is corrupt; upload it again") from None
    else:
        yield bytes(block)
