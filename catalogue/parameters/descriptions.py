"""Extracts parameters and packages from descriptions such as `CAP CER 0.1UF 50V X7R 0603`.

A description has a parameter if it states exactly one value of that kind: `24V 50V` states no
voltage. Arrow splits the descriptions, and Python classifies each distinct token once.
"""

from collections import defaultdict
from functools import cache
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import counts_to_offsets, mark_run_starts
from .description_tokens import PACKAGE, classify_token, get_context
from .json_cells import PairLists
from .packages import PACKAGE_NAME_HINT

_BATCH_SIZE = 1 << 17
_UNIT = (
    r"[pnuµμmkKMGPNU]?(?:[FHVAW\x{3a9}\x{2126}]|(?i:ohms?|hz|rad|v[ad]c))"
    r"|%|(?i:ppm(?:/\S+)?|metric)"
)
_JOIN_UNIT = (rf"((?:^|[ @~±])[\d.,/]*\d[kKmM]?) ({_UNIT})($|[ @~])", r"\1\2\3")
# RE2 patterns and replacements that make each value one token.
_REWRITES = (
    (r" *(?:[\t-\r;，、|()\[\]:\x{a0}] *|,\B *|\.(?: +|$))+| {2,}", " "),
    (r"(\D),|,(\D)", r"\1 \2"),
    (r"(\d) MOHM", r"\1mOhm"),  # upper-case text distinguishes 400 MOHM from 1M OHM
    (r"(\dM) OHM", r"\1Ohm"),
    _JOIN_UNIT,
    _JOIN_UNIT,  # adjacent values share a space, and RE2 has no lookahead
    (r"(\d(?:°C|℃|V)) (?:to|TO) ([+\d])", r"\1~\2"),
    (r" ([@~]) ?|([@~]) ", r"\1\2"),
)
# It excludes most part numbers, which may all be distinct and would each be classified in Python.
_CANDIDATE_TOKEN = "|".join(
    [
        r"^[^\pL\d]{0,4}\d[\d.,/]{0,8}(?:[^\d.,/-][^\d-]{0,7}|\pL\d{1,3}\pL?)?(?:[@~].{1,30})?$",
        r"^[\d.]+\pL{0,3}-[\d.]+\pL?(?:V|A|H[zZ])$",  # `4.5-36V`
        r"^\d{3,4}(?i:metric)$|^[\pL/-]{1,15}$",  # words
        r"^\d?[NP][\dNP/]*(?i:-?CH\pL*)?$|^(?i:[CNUXYZ]\w\w)(?:/\w{3})?$",  # polarity, dielectric
        r"^(?i:AEC-?Q)\d{3}$",
        PACKAGE_NAME_HINT,
    ]
)
_TOKEN_DTYPE = np.dtype(
    [(name, "i4") for name in ("name", "value", "pair", "context", "required_context")]
)
_NO_NAME, _PACKAGE_NAME = -1, 0


def parse_descriptions(
    descriptions: pa.Array, pair_ids: dict[tuple[str, str], int]
) -> tuple[PairLists, pa.DictionaryArray]:
    """Return the pairs of each of `descriptions`, and its canonical package or null."""
    name_ids = defaultdict(count(1).__next__, {PACKAGE: _PACKAGE_NAME})
    value_ids: dict[object, int] = defaultdict(count().__next__)
    package_ids: dict[str, int] = defaultdict(count().__next__)

    @cache
    def encode_token(text: str) -> tuple[int, int, int, int, int]:
        token = classify_token(text)
        context = get_context(text, token)
        if not token:
            return _NO_NAME, 0, 0, context, 0
        is_package = token.name == PACKAGE
        pair_id = package_ids[token.text] if is_package else pair_ids[token.name, token.text]
        name_id, value_id = name_ids[token.name], value_ids[token.value]
        return name_id, value_id, pair_id, context, token.required_context

    counts = np.zeros(len(descriptions), np.int32)
    packages = np.full(len(descriptions), -1, np.int32)
    batches = [np.empty(0, np.int32)]
    for start in range(0, len(descriptions), _BATCH_SIZE):
        batch = descriptions[start : start + _BATCH_SIZE]
        rows, encoded = _split_tokens(batch)
        table = np.array(list(map(encode_token, encoded.dictionary.to_pylist())), _TOKEN_DTYPE)
        rows, token_ids = _select_unambiguous(rows, encoded.indices.to_numpy(), table, len(batch))
        is_package, ids = table["name"][token_ids] == _PACKAGE_NAME, table["pair"][token_ids]
        packages[start + rows[is_package]] = ids[is_package]
        counts[start : start + len(batch)] = np.bincount(rows[~is_package], minlength=len(batch))
        batches.append(ids[~is_package])
    package_array = pa.DictionaryArray.from_arrays(
        pa.array(packages, mask=packages < 0), pa.array(list(package_ids), pa.string())
    )
    return PairLists(counts_to_offsets(counts), np.concatenate(batches)), package_array


def _split_tokens(descriptions: pa.Array) -> tuple[np.ndarray, pa.DictionaryArray]:
    """The candidate tokens, and the index in `descriptions` of each."""
    for pattern, replacement in _REWRITES:
        descriptions = pc.replace_substring_regex(descriptions, pattern, replacement)
    lists = pc.ascii_split_whitespace(descriptions)
    encoded = lists.flatten().dictionary_encode()
    is_candidate = pc.match_substring_regex(encoded.dictionary, _CANDIDATE_TOKEN)
    candidate_mask = is_candidate.to_numpy(zero_copy_only=False)
    indices = encoded.indices.to_numpy()
    token_mask = candidate_mask.take(indices)
    indices = (candidate_mask.cumsum() - 1).take(indices[token_mask])
    rows = pc.list_parent_indices(lists).to_numpy()[token_mask]
    return rows, pa.DictionaryArray.from_arrays(indices, encoded.dictionary.filter(is_candidate))


def _select_unambiguous(
    rows: np.ndarray, token_ids: np.ndarray, table: np.ndarray, row_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row and name, the first token, if all its tokens have the same value."""
    contexts, row_contexts = table["context"][token_ids], np.zeros(row_count, np.int32)
    np.bitwise_or.at(row_contexts, rows[contexts > 0], contexts[contexts > 0])
    names = table["name"][token_ids]
    mask = (names != _NO_NAME) & (table["required_context"][token_ids] & ~row_contexts[rows] == 0)
    keys = rows[mask].astype(np.int64) << 16 | names[mask]
    order = np.argsort(keys, kind="stable")
    token_ids, values = token_ids[mask][order], table["value"][token_ids[mask][order]]
    starts = np.flatnonzero(mark_run_starts(keys[order]))
    starts = starts[np.minimum.reduceat(values, starts) == np.maximum.reduceat(values, starts)]
    return rows[mask][order][starts], token_ids[starts]
