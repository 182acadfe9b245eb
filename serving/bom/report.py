"""Writes a bill again, with each line's match and alternatives in added columns."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import compress, pairwise
from typing import Any

import msgspec
import pyarrow as pa

from ...catalogue.response_types import Component
from ...core.report import format_count
from ...core.tabular.writers import TableLayout, TableOutput
from ...recommender.recommender import Recommender
from ..formatting import format_differences, format_part, format_value
from .matching import LineMatch, LineMatcher
from .reader import Bill

_NOT_FITTED = "not fitted"
_MATCH_HEADERS = (
    *("Match status", "Matched by", "Matched id", "Matched part number", "Matched maker"),
    *("Withdrawn", "Match note", "Suggestions"),
)
_ALTERNATIVE_FIELDS = ("id", "part number", "maker", "grade", "differences")
_ALTERNATIVE_HEADER = re.compile(rf"Alternative \d+ (?:{'|'.join(_ALTERNATIVE_FIELDS)})")


class BillSummary(msgspec.Struct):
    """Counts of lines. The four after `lines` add up to it."""

    lines: int = 0
    matched: int = 0
    ambiguous: int = 0
    unmatched: int = 0
    not_fitted: int = 0
    withdrawn: int = 0  # of the matched lines

    def add_line(self, result: LineMatch, is_fitted: bool) -> None:
        name = result.status.value if is_fitted else "not_fitted"
        setattr(self, name, getattr(self, name) + 1)
        self.lines += 1
        self.withdrawn += bool(is_fitted and result.match and result.match.is_withdrawn)

    def format_text(self) -> str:
        text = (
            f"{format_count(self.lines, 'line')}: {self.matched:,} matched "
            f"({self.withdrawn:,} withdrawn), {self.ambiguous:,} ambiguous, "
            f"{self.unmatched:,} unmatched"
        )
        return f"{text}, {self.not_fitted:,} not fitted." if self.not_fitted else f"{text}."


def write_report(
    recommender: Recommender,
    bill: Bill,
    output: TableOutput,
    alternative_count: int,
    request: Mapping[str, Any],
) -> BillSummary:
    """`request` has further fields of each request for alternatives, such as `min_grade`."""
    # Rejects a bad filter, and a catalogue without a search index, whatever the lines are.
    recommender.predict({**request, "min_grade": None, "query": "", "k": 1})

    @cache
    def find_alternatives(component_id: str) -> list[Component]:
        if not alternative_count:
            return []
        fields = {**request, "similar_to": component_id, "k": alternative_count}
        return recommender.predict(fields).components

    match_line = cache(LineMatcher(recommender).match_line)
    added_headers = [*_MATCH_HEADERS] + [
        f"Alternative {rank} {field}"
        for rank in range(1, alternative_count + 1)
        for field in _ALTERNATIVE_FIELDS
    ]
    keep_mask = _mask_own_columns(bill.headers)
    summary, rows = BillSummary(), []
    for row in bill.rows:
        added_cells: Sequence[str | None] = added_headers if row.is_header else []
        if row.part:
            result = match_line(row.part)
            alternatives = find_alternatives(result.match.part.componentId) if result.match else []
            added_cells = _format_match(result, row.is_fitted) + _format_alternatives(alternatives)
            summary.add_line(result, row.is_fitted)
        padding = [None] * (len(added_headers) - len(added_cells))
        rows.append([*compress(row.cells, keep_mask), *added_cells, *padding])
    headers = *compress(bill.headers, keep_mask), *added_headers
    schema = pa.schema([(header, pa.string()) for header in headers])
    output.write_rows(TableLayout(schema, bill.title_rows, bill.separator), rows)
    return summary


def _mask_own_columns(headers: Sequence[str]) -> list[bool]:
    """False for the columns that an earlier report added, which the new ones replace.

    A column before those is the bill's own, even with a header such as `Withdrawn`.
    """
    starts = (index for index, pair in enumerate(pairwise(headers)) if pair == _MATCH_HEADERS[:2])
    start = next(starts, len(headers))
    return [
        index < start or not (header in _MATCH_HEADERS or _ALTERNATIVE_HEADER.fullmatch(header))
        for index, header in enumerate(headers)
    ]


def _format_match(result: LineMatch, is_fitted: bool) -> list[str | None]:
    part_cells: list[str | None] = [None] * 5
    if result.match:
        part, is_withdrawn = result.match
        part_cells = [result.method, *_format_identity(part), format_value(is_withdrawn)]
    status = result.status.value if is_fitted else _NOT_FITTED
    suggestions = "; ".join(map(format_part, result.suggestions))
    return [status, *part_cells, result.note or None, suggestions or None]


def _format_alternatives(parts: Sequence[Component]) -> list[str | None]:
    return [
        cell
        for part in parts
        if part.match
        for cell in (*_format_identity(part), part.match.grade, format_differences(part.match))
    ]


def _format_identity(part: Component) -> tuple[str | None, ...]:
    return part.componentId, part.componentNumber, part.maker
