"""Writes the bundle's tables that are aggregated from interactions."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

from ...core import examples
from ...core.digest import compute_digest
from ...core.item_indices import ItemRows, ViewedIndices
from ...core.mmap_arrays import save_arrays
from ...core.sum_table import SumTable, split_keys
from ..model.choice_table import COMPARISONS_DIRECTORY, SEARCH_CHOICES_DIRECTORY, ChoiceTable
from ..model.counting import COMPARISONS, SEARCHES, get_searched_items
from ..model.counts import Counts
from ..model.coview_selection import build_coviews
from ..model.coviews import CoViewArray
from ..model.popularity import Popularity
from ..model.user_histories import UserArray, UserHistories, build_application_arrays
from ..model.user_table import get_lists, renumber_users, restrict_users
from .bundle import COVIEWS_DIRECTORY, POPULARITY_DIRECTORY, USERS_DIRECTORY
from .item_store_builder import BundleItems


class BundleData(NamedTuple):
    """The visitor data of one bundle."""

    counts: Counts
    users: pa.Table
    histories: examples.Histories  # of a sample, which includes the latest views

    def compute_checksum(self) -> str:
        return compute_digest(self.counts.compute_checksum(), self.histories.compute_checksum())


def read_bundle_data(directory: Path) -> tuple[BundleData, BundleData]:
    """From the examples in `directory`: without the held-out events, and with them."""
    histories = examples.read_histories(directory, *examples.SPLITS)
    retained = histories.select_splits(examples.TRAIN, examples.UNQUALIFIED)
    counts, visitors = Counts.load(directory), pq.read_table(directory / examples.VISITORS)
    users = feather.read_table(directory / examples.USERS, memory_map=True)
    candidate = BundleData(
        counts.restrict(histories, retained, visitors),
        restrict_users(users, histories, retained, visitors),
        retained,
    )
    return candidate, BundleData(counts, users, histories)


def write_interaction_tables(
    directory: Path, data: BundleData, items: BundleItems, min_people: int
) -> None:
    """Write the user histories, the popularity table, the co-view matrix and the choice tables.

    An item or pair with fewer than `min_people` people appears only in the user histories.
    """
    counts, item_rows = data.counts, items.component_rows
    _write_users(directory / USERS_DIRECTORY, renumber_users(data.users, item_rows))
    _write_choices(directory, counts, item_rows, min_people)

    people_counts = counts.get_item_column("people")
    supported = np.flatnonzero(people_counts >= min_people)
    supported = supported[item_rows[supported].argsort()]
    viewed_rows = ItemRows(item_rows[supported])
    Popularity.save(
        directory / POPULARITY_DIRECTORY,
        viewed_rows,
        counts.compute_visitor_fractions()[supported],
        items.store.active_item_count,
    )
    viewed_indices = np.zeros(counts.item_count, np.int32)  # both items of a pair are supported
    viewed_indices[supported] = np.arange(len(supported))
    coviews = build_coviews(counts, min_people, ViewedIndices(viewed_indices), len(supported))
    coviews.save(directory / COVIEWS_DIRECTORY)
    save_arrays(
        directory / COVIEWS_DIRECTORY,
        {
            CoViewArray.VIEWED_ROWS: viewed_rows,
            CoViewArray.VIEWED_PEOPLE: people_counts[supported],
            CoViewArray.MIN_PEOPLE: np.array([min_people]),
        },
    )


def _write_users(directory: Path, users: pa.Table) -> None:
    offsets, rows = get_lists(users, "items")
    UserHistories.save(directory, users["pseudonym"].combine_chunks(), offsets, ItemRows(rows))
    compared_offsets, compared_rows = get_lists(users, "compared_items")
    arrays = build_application_arrays(users["application"].combine_chunks())
    arrays[UserArray.COMPARED_OFFSETS] = compared_offsets
    arrays[UserArray.COMPARED_ROWS] = compared_rows
    save_arrays(directory, arrays)


def _write_choices(directory: Path, counts: Counts, item_rows: ItemRows, min_people: int) -> None:
    def write_table(name: str, table: SumTable, keys: np.ndarray, items: np.ndarray) -> None:
        rows = ItemRows(item_rows[items])
        choices = ChoiceTable.build(keys, rows, table["people"], table["choosers"], min_people)
        choices.save(directory / name)

    comparisons, searches = (
        table.select_rows(table["people"] >= min_people)
        for table in (counts.tables[COMPARISONS], counts.tables[SEARCHES])
    )
    sources, targets = split_keys(comparisons.keys)
    write_table(COMPARISONS_DIRECTORY, comparisons, item_rows[sources], targets)
    searched_items = get_searched_items(searches)
    write_table(SEARCH_CHOICES_DIRECTORY, searches, searches.keys - searched_items, searched_items)
