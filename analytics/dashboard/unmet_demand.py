"""Unmet demand: frequent search terms that the served catalogue does not match."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import numpy as np

from ...catalogue.item_store import (
    ALTERNATIVES_DIRECTORY,
    PARAMETERS_DIRECTORY,
    SEARCH_DIRECTORY,
    ItemStore,
    StoreMetadata,
)
from ...catalogue.parameters.index import INDEX_VERSION as PARAMETERS_VERSION
from ...catalogue.parameters.index import ParameterIndex
from ...catalogue.request_values import RequestError
from ...catalogue.search.index import INDEX_VERSION as SEARCH_VERSION
from ...catalogue.search.index import SearchIndex
from ...core import storage
from ...core.arrays import get_indices_in_runs
from ...core.digest import compute_digest
from .dimensions import MAX_LABEL_LENGTH
from .top_lists import TopListTable

MAX_TERMS = 2_000  # each takes at most two queries
_REDACTION_MARKER = re.compile(r"\[\w+\]")


class UnmetTerm(msgspec.Struct, rename="camel"):
    label: int  # in the table of terms
    has_results: bool  # for its other words
    unmatched_words: list[str]


class UnmetDemand(msgspec.Struct, rename="camel"):
    terms: list[UnmetTerm]
    checked_count: int


class SearchResults(msgspec.Struct):
    """The results of the last build's searches, which hold until the search index changes."""

    index_digest: str = ""
    # By term: has_results and unmatched_words, or None if it is no unmet demand.
    outcomes: dict[str, tuple[bool, list[str]] | None] = {}


def find_unmet_demand(
    terms: TopListTable, catalogue_uri: str, previous: SearchResults
) -> tuple[UnmetDemand | None, SearchResults]:
    """The demand is None for a catalogue without a search index."""
    metadata = StoreMetadata.read(catalogue_uri)
    required = {PARAMETERS_DIRECTORY: PARAMETERS_VERSION, SEARCH_DIRECTORY: SEARCH_VERSION}
    if not required.items() <= metadata.index_versions.items():
        return None, SearchResults()
    digest = compute_digest(metadata.input_digests[SEARCH_DIRECTORY], metadata.active_item_count)
    outcomes = dict(previous.outcomes) if previous.index_digest == digest else {}
    texts = {label: terms.names[label][0] for label in _select_terms(terms)}
    if new_texts := [text for text in texts.values() if text not in outcomes]:
        with _open_search_index(catalogue_uri) as index:
            outcomes |= {text: _check_term(text, index) for text in new_texts}
    unmet = [UnmetTerm(label, *x) for label, text in texts.items() if (x := outcomes[text])]
    results = SearchResults(digest, {text: outcomes[text] for text in texts.values()})
    return UnmetDemand(unmet, len(texts)), results


@contextmanager
def _open_search_index(catalogue_uri: str) -> Iterator[SearchIndex]:
    with storage.open_input_directory(catalogue_uri, excluded=(ALTERNATIVES_DIRECTORY,)) as path:
        store = ItemStore(path)
        parameters = ParameterIndex(path / PARAMETERS_DIRECTORY, store)
        yield SearchIndex(path / SEARCH_DIRECTORY, store, parameters)


def _select_terms(terms: TopListTable) -> list[int]:
    """Return the labels of the MAX_TERMS `terms` that rank highest in any list."""
    best_ranks = np.full(len(terms.names), len(terms.labels))
    totals = np.zeros(len(terms.names), np.int64)
    labels = np.array(terms.labels, int)
    np.minimum.at(best_ranks, labels, get_indices_in_runs(np.repeat(terms.slices, terms.lengths)))
    np.maximum.at(totals, labels, terms.amounts)
    # The rank keeps this week's top terms; the amount orders terms of equal rank.
    return sorted(np.lexsort((-totals, best_ranks))[:MAX_TERMS].tolist())


def _check_term(text: str, search_index: SearchIndex) -> tuple[bool, list[str]] | None:
    """Return None if the catalogue matches `text`, or if `text` is not what the visitors typed."""
    if len(text) >= MAX_LABEL_LENGTH or _REDACTION_MARKER.search(text):
        return None
    try:
        # Terms are in lower case, but the case of a unit prefix matters: 10m is not 10M.
        for variant in (text.upper(), text):
            matches = search_index.match_text(variant)
            if matches.documents and not matches.interpretation.unmatched:
                return None
    except RequestError:  # too many words
        return None
    return bool(matches.documents), matches.interpretation.unmatched
