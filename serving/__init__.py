"""Serves recommendations over HTTP, in batches, and from a Vertex endpoint."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..recommender.api import Instance, Prediction
    from ..recommender.recommender import Recommender

__all__ = ["Instance", "Prediction", "Recommender"]


def __getattr__(name: str) -> Any:
    # Imported lazily, so that loading the settings does not import NumPy.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "..recommender.recommender" if name == "Recommender" else "..recommender.api"
    return getattr(importlib.import_module(module, __name__), name)
