"""The interface of a candidate source."""

from abc import ABC, abstractmethod
from typing import ClassVar

from ...catalogue.filters import ItemFilter
from ...core.item_indices import ItemRow
from ..api import Prediction
from ..candidates import Candidates
from ..query import Query


class Retriever(ABC):
    """Created once per query. `retrieve` may run repeatedly, so do shared work in `__init__`."""

    source: ClassVar[str]  # the key of this retriever's scores in `Candidates.scores`

    def __init__(self, query: Query) -> None:
        self._query = query

    @staticmethod
    @abstractmethod
    def supports_query(query: Query) -> bool:
        """Whether this retriever contributes candidates to `query`."""

    @abstractmethod
    def retrieve(self, count: int, item_filter: ItemFilter | None) -> Candidates:
        """This source's top `count` items that match `item_filter`, or all if it has fewer.

        The order is by descending score, and does not depend on `count`. The filter stage, not
        the retriever, removes `query.excluded_rows`. `item_filter.predicates` test CatalogueRows,
        and its methods ItemRows.
        """


class PrimaryRetriever(Retriever):
    """A source whose order is final. The model's sources only follow its last candidate."""

    @abstractmethod
    def annotate_prediction(self, prediction: Prediction, rows: list[ItemRow]) -> None:
        """Set what only this source knows, such as grades, `total` or reasons.

        `rows` are those of `prediction.components`. The explain stage fills any missing `why`.
        """
