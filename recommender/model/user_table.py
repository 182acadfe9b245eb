"""One row for each signed-in user, with what a bundle stores about them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import concatenate_ranges, counts_to_offsets, mark_run_ends
from ...core.examples import Histories
from ...core.sum_table import join_keys, split_keys
from ...core.tabular.dictionary_arrays import to_numpy
from .user_histories import MAX_STORED_VIEWS, NO_APPLICATION

# Rows are sorted by `person`.
USER_SCHEMA = pa.schema(
    {
        "person": pa.int64(),
        "pseudonym": pa.large_string(),
        "items": pa.large_list(pa.int32()),  # the latest MAX_STORED_VIEWS, oldest first
        "compared_items": pa.large_list(pa.int32()),  # distinct and ascending
        "application": pa.large_string(),  # the latest JSON object
    }
)


def build_user_table(histories: Histories, visitors: pa.Table) -> pa.Table:
    """The users who have an interaction or a comparison in `histories`."""
    compared_visitors, compared_items = (
        histories.signals.comparisons[name].to_numpy()
        for name in ("visitor_index", "component_index")
    )
    is_active = np.diff(histories.offsets) > 0
    is_active[compared_visitors] = True
    is_user = np.asarray(visitors["known"], bool) & is_active
    users = np.flatnonzero(is_user)
    ends = histories.offsets[users + 1]
    starts = np.maximum(histories.offsets[users], ends - MAX_STORED_VIEWS)
    is_stored = is_user[compared_visitors]
    columns = [
        visitors["person"].take(users),
        visitors["visitor"].take(users),
        _create_lists(ends - starts, histories.item_indices[concatenate_ranges(starts, ends)]),
        _create_sets(
            users.searchsorted(compared_visitors[is_stored]), compared_items[is_stored], len(users)
        ),
        _select_applications(histories.signals.requirements, users),
    ]
    return pa.table(columns, USER_SCHEMA.names).cast(USER_SCHEMA).sort_by("person")


def replace_users(
    users: pa.Table, removed_people: np.ndarray, additions: Sequence[pa.Table]
) -> pa.Table:
    is_removed = pc.is_in(users["person"], value_set=pa.array(removed_people))
    return pa.concat_tables([users.filter(pc.invert(is_removed)), *additions]).sort_by("person")


def restrict_users(
    users: pa.Table, histories: Histories, retained: Histories, visitors: pa.Table
) -> pa.Table:
    """Like `Counts.restrict`."""
    mask = histories.mark_changed_visitors(retained) & np.asarray(visitors["known"], bool)
    additions = build_user_table(retained.select_visitors(mask), visitors)
    return replace_users(users, visitors["person"].to_numpy()[mask], [additions])


def renumber_users(users: pa.Table, new_indices: np.ndarray) -> pa.Table:
    """The same users, where item i is `new_indices[i]`."""
    offsets, items = get_lists(users, "items")
    users = _replace_column(users, "items", _create_lists(np.diff(offsets), new_indices[items]))
    offsets, items = get_lists(users, "compared_items")
    owners = np.arange(len(users)).repeat(np.diff(offsets))
    sets = _create_sets(owners, new_indices[items], len(users))
    return _replace_column(users, "compared_items", sets)


def get_lists(users: pa.Table, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the values of a list column."""
    lists = users[name].combine_chunks()
    return counts_to_offsets(to_numpy(lists.value_lengths())), to_numpy(lists.flatten())


def _replace_column(users: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return users.set_column(USER_SCHEMA.get_field_index(name), name, values)


def _create_lists(lengths: np.ndarray, values: np.ndarray) -> pa.Array:
    offsets = counts_to_offsets(lengths)
    return pa.LargeListArray.from_arrays(offsets, values.astype(np.int32, copy=False))


def _create_sets(owners: np.ndarray, values: np.ndarray, owner_count: int) -> pa.Array:
    owners, values = split_keys(np.unique(join_keys(owners, values)))
    return _create_lists(np.bincount(owners, minlength=owner_count), values)


def _select_applications(requirements: pa.Table, users: np.ndarray) -> pa.Array:
    """The latest JSON object of each of `users`."""
    visitors = requirements["visitor_index"].to_numpy()
    latest_rows = np.flatnonzero(mark_run_ends(visitors) & np.isin(visitors, users))
    rows = np.full(len(users), -1)
    rows[users.searchsorted(visitors[latest_rows])] = latest_rows
    applications = requirements["application"].combine_chunks()
    return applications.take(pa.array(rows, mask=rows < 0)).fill_null(NO_APPLICATION)
