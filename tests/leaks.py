"""Searches partrec's output files for personal data."""

import contextlib
import gzip
import html
import re
import unicodedata
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.parquet as pq


def read_contents(path):
    """Yield the file's bytes, then its decoded buffers, including unused dictionary values."""
    raw = path.read_bytes()
    yield raw
    if raw.startswith(b"\x1f\x8b"):
        yield gzip.decompress(raw)
    tables = []
    if raw.startswith(b"PAR1"):
        names = pq.read_schema(path).names
        tables.append(pq.ParquetFile(path, read_dictionary=names).read())
    for open_arrow in (pa.ipc.open_stream, pa.ipc.open_file):
        with contextlib.suppress(pa.ArrowException, OSError):
            tables.append(open_arrow(raw).read_all())
    for chunk in (chunk for table in tables for column in table.columns for chunk in column.chunks):
        yield from map(bytes, filter(None, getattr(chunk, "dictionary", chunk).buffers()))


def decode_text(text):
    """Undo every encoding with the standard library, independently of partrec's normalization."""
    previous = None
    while text != previous:
        previous = text
        text = html.unescape(unquote(unicodedata.normalize("NFKC", text)))
        text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), text)
        text = re.sub("[\u200b-\u200d\u2060\ufeff\xad]", "", text)
    return text.lower()


def find_leaks(directory, secrets):
    """Return (secret, relative path) for each match, literal or encoded, in a path or content."""
    encodings = {
        (secret, form.encode().lower())
        for secret in secrets
        for form in (secret, quote(secret, safe=""))
    }
    leaks = set()
    for path in filter(lambda path: path.is_file(), directory.rglob("*")):
        name = str(path.relative_to(directory))
        for content in (name.encode(), *read_contents(path)):
            searched_bytes = content.lower()
            with contextlib.suppress(UnicodeDecodeError):  # binary content
                searched_bytes += decode_text(content.decode()).encode(errors="replace")
            leaks |= {(secret, name) for secret, form in encodings if form in searched_bytes}
    return leaks
