"""The integer index spaces of items, as types that mypy keeps apart.

    ComponentIndices    index in the examples' `components.parquet`, which lists the viewed items
    ItemRows            row in a bundle's item store: active items first, then withdrawn ones.
                        In a request, the items that only a newer catalogue has follow these
    CatalogueRows       row in the item store of the served catalogue, which may be newer
    ViewedIndices       row or column of the co-view matrix
    IdEmbeddingIndices  row of the id and context embedding tables; 0 is out of vocabulary
    UniqueVectorIndices index among the ANN index's distinct vectors, which items may share

Plural types are integer arrays and singular types are Python ints. At run time each is the
identity function: wrap a value where it is produced, and annotate the parameters that take it.
"""

from typing import NewType

import numpy as np

ComponentIndices = NewType("ComponentIndices", np.ndarray)
ItemRows = NewType("ItemRows", np.ndarray)
CatalogueRows = NewType("CatalogueRows", np.ndarray)
ViewedIndices = NewType("ViewedIndices", np.ndarray)
IdEmbeddingIndices = NewType("IdEmbeddingIndices", np.ndarray)
UniqueVectorIndices = NewType("UniqueVectorIndices", np.ndarray)

ItemRow = NewType("ItemRow", int)
CatalogueRow = NewType("CatalogueRow", int)
ViewedIndex = NewType("ViewedIndex", int)
