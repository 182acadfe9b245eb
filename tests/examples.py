"""Counts, datasets and examples artifacts, from histories that a test states directly."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

from partrec.core import examples, storage
from partrec.recommender.model.counts import Counts
from partrec.recommender.model.user_table import build_user_table


def create_visitors(names, is_known, people=None):
    """By default each visitor is a person."""
    people = np.arange(len(names)) if people is None else np.int64(people)
    return pa.table({"visitor": names, "known": is_known, "person": people})


def create_histories(item_lists, times=None, **fields):
    """Every interaction is in the train split."""
    items = np.concatenate(item_lists).astype(np.int32)
    times = np.zeros(len(items), np.int64) if times is None else np.int64(times)
    offsets = np.cumsum([0, *map(len, item_lists)])
    return examples.Histories(offsets, items, times, np.zeros(len(items), np.int8), **fields)


def write_examples(directory, histories, items, visitors, summary):
    """All that the Indexer reads."""
    examples.write_histories(directory, histories)
    histories = examples.read_histories(directory, *examples.SPLITS)  # with the stored types
    Counts.from_histories(histories, visitors["person"].to_numpy(), len(items)).save(directory)
    feather.write_feather(build_user_table(histories, visitors), directory / examples.USERS)
    pq.write_table(visitors, directory / examples.VISITORS)
    pq.write_table(items, directory / examples.COMPONENTS)
    storage.write_json(str(directory / examples.SUMMARY), summary)
