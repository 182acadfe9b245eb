"""Finds the separator and the header row of a CSV file."""

import csv
import io
import itertools
from collections.abc import Collection
from dataclasses import dataclass

from ..byte_order_mark import strip_bom
from .headers import MAX_HEADER_ROW, score_header

HEAD_BYTES = 100_000  # the header must end within this many bytes
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class CsvDialect:
    headers: list[str]
    separator: str
    header_line: str  # the header's last line, unparsed
    body_offset: int  # in UTF-8 bytes


def detect_csv_dialect(head: str, expected: Collection[str]) -> CsvDialect:
    """Score each separator on each leading row. Ties go to the first row with the most cells.

    `head` may start with a byte-order mark, and may have been decoded with surrogateescape.
    """
    lines = io.StringIO(head, newline="").readlines()
    candidates: list[tuple[list[str], str, int]] = [([], ",", 0)]
    for separator in _SEPARATORS:
        rows = csv.reader(map(strip_bom, lines), delimiter=separator, skipinitialspace=True)
        for row in itertools.islice(rows, MAX_HEADER_ROW):
            candidates.append(([cell.strip() for cell in row], separator, rows.line_num))
    headers, separator, line_count = max(candidates, key=lambda c: score_header(c[0], expected))
    body_offset = len("".join(lines[:line_count]).encode(errors="surrogateescape"))
    return CsvDialect(headers, separator, "".join(lines[line_count - 1 : line_count]), body_offset)
