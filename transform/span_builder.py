"""Writes one day of the warehouse as a span, which visit_batches.py describes."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..catalogue.query_hashing import QueryHasher
from ..core.arrays import factorize_keys, mark_run_starts
from ..core.event_types import count_unknown_types, encode_event_types
from ..core.events import APPLICATION_FIELDS
from ..core.people import encode_integers
from ..core.pseudonyms import Key
from ..core.recommendation_ids import KIND_CODES, RequestKind
from ..core.settings import Paths
from ..core.tabular.dictionary_arrays import expand_to_rows, get_dictionary_indices, to_numpy
from .encoded_ids import NULL_CODE, EncodedIds, encode_used_values, merge_dictionaries
from .event_ids import get_account_ids, hash_event_ids, hash_ids
from .event_order import LINE_BITS, argsort_events
from .event_reader import EventFiles
from .logged_attributes import ATTRIBUTE_COLUMNS, encode_attributes
from .preprocessor import ITEM_ID_COLUMNS, Preprocessor
from .span_store import Span, SpanStore
from .visit_batches import EVENT_DTYPE

_SEARCH_ID_PATTERN = rf"^[^.]*\.{KIND_CODES[RequestKind.SEARCH]}\."


class SpanSource(NamedTuple):
    day: str
    fingerprint: str
    input_digest: str
    shard_uris: list[str]
    source_ids: list[str]  # of the day's logs, in the order that breaks ties
    event_count: int


def write_spans(
    paths: Paths, preprocessor: Preprocessor, sources: Sequence[SpanSource]
) -> list[Span]:
    """One task, whose days share the plug-in and the hashes of their searches."""
    store = SpanStore.from_paths(paths)
    load_hasher = cache(lambda: QueryHasher(Key.load(paths.key)))  # only if there are searches
    hash_query = cache(lambda text: load_hasher().hash_query(text))

    def iterate_spans() -> Iterator[Span]:
        for source in sources:
            with tempfile.TemporaryDirectory() as temp_directory:
                files = EventFiles.load(source.shard_uris, preprocessor, Path(temp_directory))
                events = files.read_history_columns(ATTRIBUTE_COLUMNS)
            arrays = _encode_span(events, source.source_ids, hash_query)
            yield Span(
                *source[:3],
                file=store.write_file(f"span-{source.day}", arrays),
                visit_count=len(arrays["accounts"]),
                event_count=len(events),
                max_time=int(_get_times(events).max(initial=0)),
                robot_event_count=files.robot_event_count,
                unknown_type_count=count_unknown_types(events["eventType"]),
            )

    return list(iterate_spans())


def _encode_span(
    events: pa.RecordBatch, source_ids: list[str], hash_query: Callable[[str], int]
) -> dict[str, np.ndarray | pa.Array]:
    item_codes, item_ids = merge_dictionaries(
        encode_used_values(events[name]) for name in ITEM_ID_COLUMNS
    )
    item_pairs, times = item_codes.reshape(2, -1).T, _get_times(events)
    searches, applications = encode_used_values(events["searchText"]), _encode_applications(events)
    log_positions = _compute_log_positions(events, {s: i for i, s in enumerate(source_ids)})
    columns = {
        "id": to_numpy(events["eventId"]),
        "time": times,
        "log_position": log_positions,
        "item_codes": item_pairs,
        "search_code": searches.codes,
        "application_code": applications.codes,
        "type": encode_event_types(events["eventType"]),
        "is_recommended": _mark_recommended(events["recommendationId"]),
    }

    ids = hash_event_ids(events)
    groups = encode_integers(np.where(ids.anonymous_ids == 0, ids.accounts, ids.anonymous_ids))
    order = argsort_events(groups, times, log_positions, item_pairs)
    records = np.empty(len(events), EVENT_DTYPE)
    for name, values in columns.items():
        records[name] = values[order]
    visit_starts = np.flatnonzero(mark_run_starts(*ids.select_rows(order)))
    accounts = encode_used_values(get_account_ids(events), order[visit_starts])
    texts = {
        "item_ids": item_ids,
        "account_ids": accounts.values,
        "search_texts": searches.values,
        "applications": applications.values,
    }
    return {
        **ids.select_rows(order[visit_starts])._asdict(),
        "account_codes": accounts.codes,
        "event_offsets": np.append(visit_starts, len(events)),
        "events": records.view(np.uint8),
        "item_hashes": hash_ids(item_ids.cast(pa.string())),
        "query_hashes": np.fromiter(map(hash_query, to_numpy(searches.values)), np.int64),
        **{name: values.cast(pa.large_string()) for name, values in texts.items()},
        **encode_attributes(events, times, item_pairs, len(item_ids)),
    }


def _get_times(events: pa.RecordBatch) -> np.ndarray:
    return to_numpy(events["timestamp"].cast(pa.int64()))


def _compute_log_positions(events: pa.RecordBatch, source_ranks: Mapping[str, int]) -> np.ndarray:
    sources = events["sourceId"]
    # A shard's dictionary may retain a log that has no rows in it.
    ranks = np.array(
        [source_ranks.get(name, 0) for name in sources.dictionary.to_pylist()], np.int64
    )
    # NULL_CODE has every bit set, so a null line or source gives NULL_CODE.
    lines = to_numpy(events["sourceLine"].fill_null(NULL_CODE))
    return expand_to_rows(sources, ranks << LINE_BITS, NULL_CODE) | lines


def _mark_recommended(ids: pa.DictionaryArray) -> np.ndarray:
    """Any id counts, even a malformed one, except that of a search, which the visitor typed."""
    is_search = to_numpy(pc.match_substring_regex(ids.dictionary, _SEARCH_ID_PATTERN))
    return expand_to_rows(ids, ~is_search, False)


def _encode_applications(events: pa.RecordBatch) -> EncodedIds:
    """JSON objects. Only signed-in users' requirements are stored, so others get NULL_CODE."""
    rows = np.flatnonzero(to_numpy(events["user_userId"].is_valid()))
    columns = {name: events[name].take(rows) for name in APPLICATION_FIELDS}
    row_codes, examples = np.zeros(len(rows), np.int32), np.empty(0, np.int32)
    for column in columns.values():
        encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        column_codes = get_dictionary_indices(encoded)
        row_codes, examples = factorize_keys(row_codes.astype(np.int64) << 32 | column_codes)
    texts = list(map(_format_application, pa.table(columns).take(examples).to_pylist()))
    codes = np.full(len(events), NULL_CODE, np.int32)
    is_stated = np.array([text != "{}" for text in texts], bool)
    codes[rows] = np.where(is_stated[row_codes], row_codes, NULL_CODE)
    return EncodedIds(codes, pa.array(texts, pa.string()))


def _format_application(row: dict[str, object]) -> str:
    members = {
        name.removeprefix("application_"): value for name, value in row.items() if value is not None
    }
    return msgspec.json.encode(members).decode()
