"""Matches column names, and distinguishes a table's header from the title rows above it."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

MAX_HEADER_ROW = 100


@lru_cache(maxsize=4096)
def normalize_header(header: str) -> str:
    """Map 'Component ID', 'component_id' and 'componentId' to the same string."""
    return re.sub(r"[\W_]", "", header).casefold()


def score_header(row: Sequence[str], expected: Collection[str]) -> tuple[int, int]:
    """Return the number of `expected` names in `row`, and its number of non-empty cells."""
    match_count = len(set(map(normalize_header, expected)).intersection(map(normalize_header, row)))
    return match_count, sum(map(bool, row))
