"""Arranges publishable cells into the page's tables, with its periods, filters and zones."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import counts_to_offsets, factorize_keys
from ..hotzones.demand import find_demand_zones
from .aggregation import argsort_stable
from .categorical import decode_json
from .cells import Cells
from .dimensions import FILTERS, PART_IDS_TABLE, TABLES
from .periods import Period
from .top_lists import Aggregates, TopLists, TopListTable

_MAX_ZONES = 50
_MAX_PART_IDS = 20  # of one part number
_NO_INDEX = -1


class PageTables:
    """A page's segment is a mixed-radix index with one digit per filter; 0 means any value."""

    def __init__(self, cells: Cells, periods: Sequence[Period]) -> None:
        """The last of `periods` has all days."""
        self._label_texts = pc.utf8_replace_slice(cells.label_texts, 0, 1, "")
        period = pc.index_in(cells.period, pa.array([x.code for x in periods], pa.int32()))
        rows = Aggregates(period.to_numpy(), cells.segment, cells.label, cells.amount, cells.error)
        tables = cells.label_tables.take(cells.label)
        offsets = counts_to_offsets(np.bincount(tables, minlength=len(TABLES)))
        table_rows = np.split(argsort_stable(tables), offsets[1:-1])
        self._tables = dict(zip(TABLES, map(rows.select_rows, table_rows), strict=True))
        segments = decode_json(cells.segment_texts)
        self._overall_key = len(periods) - 1, segments.index([None] * len(FILTERS))

        self.filters = {
            name: [value for _, [value], _ in self._rank_overall(table)[:max_count]]
            for name, (table, max_count) in FILTERS.items()
        }
        self.segment_count = int(np.prod([len(values) + 1 for values in self.filters.values()]))
        self._segment_indices = self._index_segments(segments)
        self._cluster_places()

    def rank_tables(self) -> dict[str, TopLists]:
        def rank_table(label_texts: pa.Array, rows: Aggregates) -> TopLists:
            rows = rows._replace(segment=self._segment_indices[rows.segment])
            offered = rows.select_rows(np.flatnonzero(rows.segment != _NO_INDEX))
            return TopLists(label_texts, offered, self.segment_count)

        names = (name for name in TABLES if name != PART_IDS_TABLE)
        lists = {name: rank_table(self._label_texts, self._tables[name]) for name in names}
        return lists | {"zones": rank_table(self._zone_texts, self._sum_zones())}

    def add_part_ids(self, parts: TopListTable) -> None:
        """Append each part number's ids, separated by spaces, to its name."""
        for name in parts.names:
            name.append(self._part_ids.get(name[0]))

    @cached_property
    def _part_ids(self) -> dict[str, str]:
        labels = np.flatnonzero(np.bincount(self._tables[PART_IDS_TABLE].label))
        ids = defaultdict(list)
        for number, part_id in decode_json(self._label_texts.take(labels)):
            ids[number].append(part_id)
        return {number: " ".join(sorted(x)[:_MAX_PART_IDS]) for number, x in ids.items()}

    def _rank_overall(self, table: str) -> list[tuple[int, list[Any], int]]:
        """Return (label, name, amount) over all days and without filters, largest first."""
        rows, (period, segment) = self._tables[table], self._overall_key
        rows = rows.select_rows((rows.period == period) & (rows.segment == segment))
        names = decode_json(self._label_texts.take(rows.label))
        ranked = zip(rows.label.tolist(), names, rows.amount.tolist(), strict=True)
        return sorted(ranked, key=lambda row: (-row[2], str(row[1])))

    def _index_segments(self, segments: list[list[Any]]) -> np.ndarray:
        """Return each segment's index in the page, or _NO_INDEX if a value is not offered."""
        indices, is_offered = np.zeros(len(segments), np.int32), np.ones(len(segments), bool)
        for position, values in enumerate(self.filters.values()):
            digit_by_value = {value: digit for digit, value in enumerate([None, *values])}
            digits = np.array([digit_by_value.get(x[position], -1) for x in segments], np.int32)
            indices = indices * len(digit_by_value) + digits
            is_offered &= digits >= 0
        return np.where(is_offered, indices, _NO_INDEX)

    def _cluster_places(self) -> None:
        """Only publishable places are clustered, because a polygon reveals its points."""
        places = self._rank_overall("places")
        latitude, longitude = np.array([x[1][:2] for x in places], float).reshape(-1, 2).T
        clustering = find_demand_zones(latitude, longitude, np.array([x[2] for x in places], int))
        self.zones = clustering.zones[:_MAX_ZONES]
        zone_indices = np.where(clustering.labels < len(self.zones), clustering.labels, _NO_INDEX)
        self._zone_by_label = np.full(len(self._label_texts), _NO_INDEX)
        self._zone_by_label[[x[0] for x in places]] = zone_indices
        texts = []
        for zone in range(len(self.zones)):
            row = int(np.argmax(zone_indices == zone))  # its largest place
            title = places[row][1][2] or f"{latitude[row]}, {longitude[row]}"
            texts.append(f"{zone},{msgspec.json.encode(title).decode()}")
        self._zone_texts = pa.array(texts, pa.string())

    def _sum_zones(self) -> Aggregates:
        """A zone's amount is the sum of its publishable places."""
        rows = self._tables["places"]
        rows = rows._replace(label=self._zone_by_label[rows.label])
        rows = rows.select_rows(rows.label != _NO_INDEX)
        slices = rows.period.astype(np.int64) * len(self._segment_indices) + rows.segment
        codes, first_rows = factorize_keys(slices * _MAX_ZONES + rows.label)
        amount, error = (np.bincount(codes, x).astype(np.int64) for x in (rows.amount, rows.error))
        return rows.select_rows(first_rows)._replace(amount=amount, error=error)
