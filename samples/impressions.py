"""Simulates the responses that a site shows before each event, and which of them was clicked.

A search shows its results, and a part's page shows two lists. Every value is a hash of the event,
so the visits are the same with and without impressions.
"""

from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.recommendation_ids import KIND_CODES, RequestKind
from .columns import (
    concat_strings,
    format_hex,
    hash_keys,
    hash_to_uniform,
    sample_indices,
    select_text,
)
from .parts import PartGenerator
from .visits import ALTERNATIVE, COMPANION, SEARCH, Visits


class _Placement(NamedTuple):
    name: str
    kind: RequestKind
    size: int
    transition: int  # the one that a click in it makes


_PLACEMENTS = (
    _Placement("search_results", RequestKind.SEARCH, 10, SEARCH),
    _Placement("alternatives", RequestKind.ALTERNATIVES, 5, ALTERNATIVE),
    _Placement("you_may_also_need", RequestKind.RECOMMENDATION, 6, COMPANION),
)


class SimulatedModel(NamedTuple):
    trained_through: date
    recall: float  # the probability that a list has the part that the visitor opens next

    @property
    def version(self) -> str:
        return f"{self.trained_through:%Y%m%d}-{self.trained_through.toordinal():08x}"


class ImpressionSimulator:
    def __init__(self, parts: PartGenerator, model: SimulatedModel, seed: int) -> None:
        self._parts, self._model, self._seed = parts, model, seed

    def format_impressions(
        self, visits: Visits, search_positions: np.ndarray, common_members: pa.Array
    ) -> tuple[pa.Array, pa.Array]:
        """Return the lines that precede each event, and the JSON member that a click has.

        `search_positions` count from 1. `common_members` has each event's visitor and time.
        """
        lines, click_members = [], []
        keys = visits.event_keys
        for placement in _PLACEMENTS:
            is_clicked = visits.clicked & (visits.transition == placement.transition)
            if placement.kind == RequestKind.SEARCH:
                is_shown, indices = visits.transition == SEARCH, search_positions - 1
                is_clicked &= indices < placement.size
            else:
                is_shown, indices = visits.original >= 0, self._sample_positions(keys, placement)
                is_listed = hash_to_uniform(keys, self._seed, "recall") < self._model.recall
                is_clicked &= is_shown & is_listed
            # Parts with adjacent indices are similar.
            first_parts = np.where(is_clicked, visits.target - indices, visits.original + 1)
            id_member = concat_strings(
                ',"recommendationId":"', self._format_ids(keys, placement), '"'
            )
            line = concat_strings(
                *("{", common_members, ',"eventType":"impression"', id_member),
                *(',"components":["', self._format_lists(first_parts, placement.size), '"]}\n'),
            )
            lines.append(select_text(is_shown, line))
            click_members.append(select_text(is_clicked, id_member))
        return concat_strings(*lines), concat_strings(*click_members)

    def _sample_positions(self, keys: np.ndarray, placement: _Placement) -> np.ndarray:
        """The index of each click. A visitor examines position p with probability 1 / p."""
        weights = 1 / np.arange(1, placement.size + 1)
        return sample_indices(weights, hash_to_uniform(keys, self._seed, "position"))

    def _format_ids(self, keys: np.ndarray, placement: _Placement) -> pa.Array:
        prefix = f"{self._model.version}.{KIND_CODES[placement.kind]}..{placement.name}."
        nonces = format_hex(hash_keys(keys, self._seed, placement.name))
        return concat_strings(prefix, pc.ascii_lower(nonces))

    def _format_lists(self, first_parts: np.ndarray, size: int) -> pa.Array:
        parts = self._parts
        columns = (parts.format_ids((first_parts + index) % parts.count) for index in range(size))
        return pc.binary_join_element_wise(*columns, '","')
