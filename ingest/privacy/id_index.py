"""A vectorized search for the ids of a batch in its text values.

Text that contains an id contains the id's longest token, its anchor. A hash join on anchors
therefore finds a superset of the matches, without a Python call for each row.
"""

import operator
import re
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import mark_run_ends
from ...core.tabular.dictionary_arrays import expand_to_rows, get_dictionary_indices, to_numpy
from .field_policies import DISTINCTIVE_ID_LENGTH
from .redaction import SEPARATORS_AS_SPACES, EventValues
from .string_arrays import translate_bytes
from .text_normalization import normalize_array

_OPAQUE_ID_FIELDS = ("user_userId", "sessionId", "jsessionId")
_ID_FIELDS = (*_OPAQUE_ID_FIELDS, "user_email")
_WORD_BREAKS = "/?&=;#+,:|\"'()[]{}<>"
# Redaction recognizes these by their syntax, and their anchors would be common words.
_WELL_FORMED_EMAIL = r"^[\w.'+-]+@(?:[\w-]+\.)+[a-z][\w-]+$"
_MAX_OCTET_LENGTH = 3
_MIN_IP_LENGTH = len("1.1.1.1")


class IdIndex:
    """The raw user ids, session ids, e-mail addresses and IP addresses of one batch."""

    def __init__(self, columns: dict[str, pa.Array]) -> None:
        self._columns = {name: columns[name] for name in (*_ID_FIELDS, "ip")}
        self._values = {
            name: _normalize_ids(name, column.dictionary) for name, column in self._columns.items()
        }
        all_values = pa.concat_arrays(self._values.values())
        tokens, value_indices = _split_tokens(all_values)
        lengths = to_numpy(pc.binary_length(tokens))
        order = np.argsort(value_indices << 32 | lengths, kind="stable")
        longest = order[mark_run_ends(value_indices)]
        longest = longest[lengths[longest] > 0]
        anchors = tokens.take(longest).dictionary_encode()
        self._anchors = anchors.dictionary
        anchor_codes = np.full(len(all_values), -1, np.int64)
        anchor_codes[value_indices[longest]] = to_numpy(anchors.indices)

        self._row_anchors: dict[str, np.ndarray] = {}
        # One more element, for the code -1.
        self._is_distinctive = np.zeros(len(self._anchors) + 1, bool)
        self._is_octet = np.append(
            to_numpy(pc.binary_length(self._anchors)) <= _MAX_OCTET_LENGTH, False
        )
        for name, values in self._values.items():
            codes, anchor_codes = np.split(anchor_codes, [len(values)])
            self._row_anchors[name] = expand_to_rows(self._columns[name], codes, -1)
            if name != "ip":
                self._is_octet[codes] = False
            if name in _OPAQUE_ID_FIELDS:
                is_long = to_numpy(pc.binary_length(values)) >= DISTINCTIVE_ID_LENGTH
                self._is_distinctive[codes[is_long]] = True

    def find_anchors(
        self, normalized_texts: pa.StringArray, may_contain_ip: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The text index, in ascending order, and the anchor code of each occurrence.

        Small numbers are common in any text, so an octet counts only where `may_contain_ip` is set.
        """
        tokens, text_indices = _split_tokens(normalized_texts)
        codes = _find_indices(tokens, self._anchors)
        text_indices, codes = text_indices[codes >= 0], codes[codes >= 0]
        keep_mask = ~self._is_octet[codes] | may_contain_ip[text_indices]
        return text_indices[keep_mask], codes[keep_mask]

    def match_row_ids(
        self,
        column: pa.DictionaryArray,
        normalized_values: pa.StringArray,
        value_indices: np.ndarray,
        anchor_codes: np.ndarray,
    ) -> np.ndarray:
        """A mask of the rows of `column` whose value contains one of that same row's ids.

        The other arguments are the dictionary of `column`, and the anchors that were found in it.
        """
        is_match = np.zeros(len(column), bool)
        has_anchor = np.zeros(len(normalized_values) + 1, bool)
        has_anchor[value_indices] = True
        is_anchor_in_column = np.zeros(len(self._anchors) + 1, bool)
        is_anchor_in_column[anchor_codes] = True
        pairs = np.unique(value_indices << 32 | anchor_codes)
        codes = get_dictionary_indices(column)
        anchor_rows = np.flatnonzero(has_anchor[codes])
        for name, row_anchors in self._row_anchors.items():
            rows = anchor_rows[is_anchor_in_column[row_anchors[anchor_rows]]]
            row_pairs = codes[rows].astype(np.int64) << 32 | row_anchors[rows]
            rows = rows[pairs.take(np.searchsorted(pairs, row_pairs), mode="clip") == row_pairs]
            if len(rows):
                texts = to_numpy(_replace_separators(normalized_values.take(codes[rows])))
                ids = pc.ascii_trim(_replace_separators(self._get_row_values(name, rows)), " ")
                is_match[rows] |= list(map(operator.contains, texts, to_numpy(ids)))
        return is_match

    def is_distinctive(self, anchor_codes: np.ndarray) -> np.ndarray:
        """Whether each anchor belongs to an id that `find_batch_ids` can return."""
        return self._is_distinctive[anchor_codes]

    def find_batch_ids(self, text: str, normalized_text: str) -> tuple[str, ...]:
        """Words that are the id of anyone in the batch, as in a forwarded link.

        An id without a digit may be a common word, so its letter case must match too.
        """
        return tuple(
            word
            for word in self._raw_ids.keys() & normalized_text.translate(self._word_breaks).split()
            if len(word) >= DISTINCTIVE_ID_LENGTH
            and (re.search(r"\d", word) or self._raw_ids[word] in text)
        )

    def get_row_ids(self, rows: np.ndarray) -> list[EventValues]:
        columns = (to_numpy(self._get_row_values(name, rows)) for name in ("ip", *_ID_FIELDS))
        return [
            EventValues(ids=tuple(filter(None, ids)), ip=ip)
            for ip, *ids in zip(*columns, strict=True)
        ]

    def _get_row_values(self, name: str, rows: np.ndarray) -> pa.StringArray:
        return self._values[name].take(self._columns[name].indices.take(rows)).fill_null("")

    @cached_property
    def _raw_ids(self) -> dict[str, str]:
        return {
            normalized: raw
            for name in _OPAQUE_ID_FIELDS
            for normalized, raw in zip(
                to_numpy(self._values[name]), to_numpy(self._columns[name].dictionary), strict=True
            )
        }

    @cached_property
    def _word_breaks(self) -> dict[int, str]:
        all_ids = "".join(self._raw_ids)
        breaks = [*_WORD_BREAKS, *(character for character in "._" if character not in all_ids)]
        return dict.fromkeys(map(ord, breaks), " ")


def _normalize_ids(field_name: str, values: pa.StringArray) -> pa.StringArray:
    """A value that must not be searched for becomes the empty string."""
    values = normalize_array(values)
    if field_name == "user_email":
        return pc.if_else(pc.match_substring_regex(values, _WELL_FORMED_EMAIL), "", values)
    if field_name == "ip":
        values = pc.replace_substring(values, "::ffff:", "")
        is_short = pc.less(pc.binary_length(values), _MIN_IP_LENGTH)
        return pc.if_else(pc.or_(is_short, pc.ends_with(values, ".0.0.0")), "", values)
    return values


def _find_indices(tokens: pa.StringArray, anchors: pa.StringArray) -> np.ndarray:
    """The index of each token in the distinct `anchors`, or -1."""
    indices = np.arange(len(anchors))
    if len(tokens) < len(anchors):  # building a large hash table is slower than probing a small one
        indices = (
            np.flatnonzero(to_numpy(pc.is_in(anchors, tokens))) if len(tokens) else indices[:0]
        )
        anchors = anchors.take(indices)
    return np.append(indices, -1)[to_numpy(pc.index_in(tokens, anchors).fill_null(-1))]


def _replace_separators(texts: pa.StringArray) -> pa.StringArray:
    return translate_bytes(texts, SEPARATORS_AS_SPACES)


def _split_tokens(texts: pa.StringArray) -> tuple[pa.StringArray, np.ndarray]:
    """The runs of letters and digits in `texts`, and the index of each one's text."""
    token_lists = pc.ascii_split_whitespace(_replace_separators(texts))
    text_indices = np.repeat(np.arange(len(texts)), np.diff(to_numpy(token_lists.offsets)))
    return token_lists.flatten(), text_indices
