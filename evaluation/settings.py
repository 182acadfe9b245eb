"""The Evaluator's section of partrec.toml."""

from typing import Annotated

from msgspec import Meta

from ..core.settings import Percent, Section


class GateSettings(Section, frozen=True):
    """The checks that a model must pass before it is pushed."""

    k: Annotated[int, Meta(ge=1, le=100, description="Evaluate the top k recommendations.")] = 10
    max_cases: Annotated[
        int, Meta(ge=1, description="Evaluate on at most this many held-out views.")
    ] = 5_000
    confidence_percent: Annotated[
        float, Meta(gt=50, lt=100, description="The confidence level for rejecting a model.")
    ] = 99.0
    tolerance_percent: Annotated[
        Percent, Meta(description="The accepted relative loss of NDCG; 100 accepts any.")
    ] = 5.0
    seen_tolerance_percent: Annotated[
        Percent, Meta(description="The same, on views that both models were trained on.")
    ] = 20.0
    best_recent_days: Annotated[
        int, Meta(ge=0, description="Also compare with the best model of this many days of events.")
    ] = 30
    replace_unreadable_live: Annotated[
        bool, Meta(description="Push although the live model is corrupt or incompatible.")
    ] = False
