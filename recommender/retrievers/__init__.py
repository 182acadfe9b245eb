"""The retrieve stage. To add a source, subclass Retriever and list it here."""

from ..query import Query
from .alternatives import AlternativesRetriever
from .ann import AnnRetriever
from .base import PrimaryRetriever, Retriever
from .caller_list import CallerListRetriever
from .coviews import CoViewRetriever
from .popularity import PopularityRetriever
from .search import SearchRetriever

# At most one of these supports a query.
PRIMARY_RETRIEVER_TYPES: tuple[type[PrimaryRetriever], ...] = (
    AlternativesRetriever,
    SearchRetriever,
    CallerListRetriever,
)
# In ascending order of precedence, for an item that several of them retrieve.
MODEL_RETRIEVER_TYPES: tuple[type[Retriever], ...] = (
    PopularityRetriever,
    AnnRetriever,
    CoViewRetriever,
)


def create_primary_retriever(query: Query) -> PrimaryRetriever | None:
    return next((cls(query) for cls in PRIMARY_RETRIEVER_TYPES if cls.supports_query(query)), None)


def create_model_retrievers(query: Query) -> list[Retriever]:
    """The retrievers that support `query`. There are none if its anchor item is unknown."""
    return [cls(query) for cls in MODEL_RETRIEVER_TYPES if cls.supports_query(query)]
