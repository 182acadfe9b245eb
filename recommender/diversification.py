"""The diversify stage: enforces `max_per`, the maximum number of results per column value."""

from collections import Counter
from collections.abc import Callable
from operator import itemgetter

from ..catalogue.field_index import MISSING_CODE
from ..catalogue.filters import Predicate
from ..core.item_indices import ItemRow
from .query import Query
from .ranking import Ranking

# (count, predicates, excluded_rows) -> the top `count` eligible items.
Search = Callable[[int, list[Predicate], set[ItemRow]], Ranking]

_OVERFETCH_FACTOR = 3


def diversify_results(search: Search, query: Query) -> Ranking:
    """Greedily select the top k items within `query.diversity_limits`.

    If a ranking yields fewer than k, `search` runs again without the values that have reached
    their limit. Missing values are not limited.
    """
    k, catalogue = query.instance.page_end, query.catalogue
    predicates, excluded_rows = query.predicates, set(query.excluded_rows)
    limits = [(field, limit, Counter[int]()) for field, limit in query.diversity_limits]
    fetch_count = _OVERFETCH_FACTOR * k
    selected: Ranking = {}
    while True:
        ranking = search(fetch_count, predicates, excluded_rows)
        for row, score in ranking.items():
            if len(selected) == k:
                break
            codes = [
                (catalogue.get_code(field, row), limit, counts) for field, limit, counts in limits
            ]
            if all(counts[code] < limit for code, limit, counts in codes):
                selected[row] = score
                excluded_rows.add(row)
                for code, _, counts in codes:
                    counts[code] += code != MISSING_CODE
        if len(selected) == k or len(ranking) < fetch_count:
            if query.instance.sort:
                return selected
            # An approximate search may find a better item in a later pass.
            return dict(sorted(selected.items(), key=itemgetter(1), reverse=True))
        predicates = query.predicates + [
            Predicate(
                field,
                [range(code, code + 1) for code, count in counts.items() if count == limit],
                negated=True,
            )
            for field, limit, counts in limits
        ]
