"""Redaction of the text columns of a batch.

Vectorized prefilters over the distinct values select the few rows that need a Python call.
"""

import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.pseudonyms import Key
from ...core.tabular.dictionary_arrays import (
    compact_dictionary,
    expand_to_rows,
    get_dictionary_indices,
    map_distinct,
    to_numpy,
)
from .field_policies import PRODUCT_CODE_FIELDS, TOKEN_PATTERN, FieldPolicy, get_field_policy
from .id_index import IdIndex
from .redaction import EventValues, build_prefilters, redact_text
from .string_arrays import match_regex, transform_selected, unquote_array
from .text_normalization import normalize_array
from .url_parameters import EMBEDDED_URL_PREFILTER, UrlParameterFilter

PSEUDONYM_PATTERN = r"^[A-Za-z0-9+/]{43}=$"
_NO_EVENT = EventValues()


class _PrefilterResult(NamedTuple):
    """The results of the prefilters for an array of distinct values."""

    values: pa.StringArray
    normalized: pa.StringArray
    is_candidate: np.ndarray  # may change, whichever event it belongs to
    has_parameters: np.ndarray  # may contain an unlisted URL parameter
    batch_ids: dict[int, tuple[str, ...]]  # by value index
    anchor_value_indices: np.ndarray  # with `anchor_codes`, the result of `IdIndex.find_anchors`
    anchor_codes: np.ndarray


class BatchRedactor:
    def __init__(
        self,
        columns: dict[str, pa.Array],
        key: Key,
        url_parameters: Iterable[str],
        id_index: IdIndex | None = None,
    ) -> None:
        """`id_index` is None for stored events, whose raw ids are no longer known."""
        self._columns, self._key, self._id_index = dict(columns), key, id_index
        self._url_filter = UrlParameterFilter(url_parameters)

    def redact_columns(self, names: Iterable[str]) -> dict[str, pa.DictionaryArray]:
        groups = defaultdict(list)
        for name in names:
            groups[get_field_policy(name)].append(name)
        return {
            name: column
            for policy, group in groups.items()
            for name, column in zip(group, self._redact_group(group, policy), strict=True)
        }

    def _redact_group(self, names: list[str], policy: FieldPolicy) -> Iterator[pa.DictionaryArray]:
        """The columns are scanned as one array, since each Arrow call compiles its pattern."""
        columns = [self._columns[name] for name in names]
        if policy.urls == "whole_value":
            columns = [map_distinct(column, self._url_filter.prefilter_urls) for column in columns]
        scan = self._scan_values(
            pa.concat_arrays([column.dictionary for column in columns]), policy
        )
        start = 0
        for column in columns:
            end = start + len(column.dictionary)
            has_row_id = np.zeros(len(column), bool)
            hits = slice(*np.searchsorted(scan.anchor_value_indices, [start, end]))
            if self._id_index and hits.start < hits.stop:
                value_indices, anchors = scan.anchor_value_indices[hits], scan.anchor_codes[hits]
                has_row_id = self._id_index.match_row_ids(
                    column, scan.normalized[start:end], value_indices - start, anchors
                )
            if scan.is_candidate[start:end].any() or has_row_id.any():
                yield self._redact_rows(column, policy, scan, start, has_row_id)
            else:
                yield column
            start = end

    def _scan_values(self, values: pa.StringArray, policy: FieldPolicy) -> _PrefilterResult:
        normalized = normalize_array(values)
        has_parameters = np.zeros(len(values), bool)
        if policy.urls == "whole_value":
            has_parameters = ~match_regex(normalized, self._url_filter.filtered_url_pattern)
        elif policy.urls == "embedded":
            has_parameters = match_regex(normalized, EMBEDDED_URL_PREFILTER)
        is_candidate = has_parameters.copy()
        if policy.is_token:
            is_candidate |= ~match_regex(values, TOKEN_PATTERN)
        for pattern in build_prefilters(policy):
            is_candidate |= match_regex(normalized, pattern)
        value_indices = anchor_codes = np.zeros(0, np.int64)
        batch_ids = {}
        if self._id_index:
            value_indices, anchor_codes = self._id_index.find_anchors(normalized, is_candidate)
        if self._id_index and not policy.is_product_data:
            indices = np.unique(value_indices[self._id_index.is_distinctive(anchor_codes)])
            texts = (to_numpy(array.take(indices)) for array in (values, normalized))
            matches = zip(indices.tolist(), map(self._id_index.find_batch_ids, *texts), strict=True)
            batch_ids = {index: ids for index, ids in matches if ids}
            is_candidate[list(batch_ids)] = True
        return _PrefilterResult(
            values, normalized, is_candidate, has_parameters, batch_ids, value_indices, anchor_codes
        )

    def _redact_rows(
        self,
        column: pa.DictionaryArray,
        policy: FieldPolicy,
        scan: _PrefilterResult,
        start: int,
        has_row_id: np.ndarray,
    ) -> pa.DictionaryArray:
        """The dictionary of `column` is at index `start` of `scan`."""
        value_count, codes = len(column.dictionary), get_dictionary_indices(column).copy()

        @cache
        def redact_value(index: int, event: EventValues) -> str:
            if index in scan.batch_ids:
                event = event._replace(ids=(*event.ids, *scan.batch_ids[index]))
            return self._redact_value(texts[index], policy, event, scan.has_parameters[index])

        candidates = np.flatnonzero(scan.is_candidate[start : start + value_count])
        indices = start + np.union1d(candidates, codes[has_row_id])
        texts = dict(zip(indices.tolist(), to_numpy(scan.values.take(indices)), strict=True))
        # Product codes only exempt text, so a value that is unchanged without them is final.
        is_changed = np.zeros(value_count, bool)
        is_changed[candidates] = [
            redact_value(index, _NO_EVENT) != texts[index]
            for index in (start + candidates).tolist()
        ]
        rows = np.flatnonzero(expand_to_rows(column, is_changed, False) | has_row_id)
        if not len(rows):
            return column
        indices = start + codes[rows]
        events = self._get_event_values(rows, scan.normalized.take(indices), has_row_id[rows])
        redacted = pa.array([None, *map(redact_value, indices.tolist(), events)], pa.string())
        codes[rows] = value_count + 1 + np.arange(len(rows))
        extended = pa.concat_arrays([column.dictionary, redacted])
        return compact_dictionary(extended.dictionary_encode().take(codes))

    def _get_event_values(
        self, rows: np.ndarray, normalized: pa.StringArray, has_row_id: np.ndarray
    ) -> list[EventValues]:
        """For each of `rows`, the values of its event that may occur in its `normalized` text."""
        events = [_NO_EVENT] * len(rows)
        if self._id_index:
            indices = np.flatnonzero(has_row_id)
            for index, event in zip(
                indices.tolist(), self._id_index.get_row_ids(rows[indices]), strict=True
            ):
                events[index] = event
        texts = to_numpy(normalized)
        for name in self._columns.keys() & PRODUCT_CODE_FIELDS:
            column = compact_dictionary(self._columns[name].take(rows))
            codes = expand_to_rows(column, to_numpy(normalize_array(column.dictionary)), "\0")
            for index in np.flatnonzero(list(map(operator.contains, texts, codes))).tolist():
                product_codes = (*events[index].product_codes, codes[index])
                events[index] = events[index]._replace(product_codes=product_codes)
        return events

    def _redact_value(
        self, text: str, policy: FieldPolicy, event: EventValues, has_parameters: bool
    ) -> str:
        is_stored_key = policy.pseudonymize_on_match and not self._id_index
        if is_stored_key and re.match(PSEUDONYM_PATTERN, text):
            return text
        redacted = redact_text(text, policy, event)
        if has_parameters and policy.urls == "whole_value":
            redacted = self._url_filter.filter_url(redacted)
        elif has_parameters:
            redacted = self._url_filter.filter_text(redacted)
        if policy.pseudonymize_on_match and redacted != text:
            return self._key.pseudonymize(text)
        return redacted


def extract_search_text(urls: pa.DictionaryArray, parameter: str) -> pa.DictionaryArray:
    def extract_values(values: pa.StringArray) -> pa.StringArray:
        matches = pc.extract_regex(values, rf"[?&#]{re.escape(parameter)}=(?P<text>[^&#]*)")
        encoded = matches.flatten()[0].dictionary_encode()
        texts = pc.replace_substring(encoded.dictionary, "+", " ")
        texts = transform_selected(texts, to_numpy(pc.match_substring(texts, "%")), _unquote_values)
        texts = pc.utf8_trim_whitespace(texts)
        return pc.if_else(pc.equal(texts, ""), None, texts).take(encoded.indices)

    return map_distinct(urls, extract_values)


def _unquote_values(texts: pa.StringArray) -> pa.StringArray:
    values = to_numpy(unquote_array(texts))
    return pa.array([value.decode(errors="replace") for value in values], pa.string())
