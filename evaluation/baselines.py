"""The pushed models that a new model is compared with: the live one and the best recent one."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from ..core.errors import BundleError
from ..recommender.recommender import Recommender

LIVE, BEST_RECENT = "the live model", "the best recent model"


@dataclass(frozen=True)
class Baseline:
    name: str  # LIVE or BEST_RECENT
    model: Recommender


def load_baseline(name: str, bundle_uri: str, key_fingerprint: str) -> Baseline:
    """Raises BundleError unless the bundle is readable and has the examples' `key_fingerprint`."""
    model = Recommender.load(bundle_uri).without_requirements()
    if model.info.key_fingerprint != key_fingerprint:
        raise BundleError(
            f"The model in {bundle_uri} was built with another key (fingerprint "
            f"{model.info.key_fingerprint}, expected {key_fingerprint})."
        )
    return Baseline(name, model)


def has_lower_min_people(baseline: Baseline, candidate: Recommender) -> bool:
    """Such a baseline scores with data that `candidate` may not use, so it is not comparable."""
    return baseline.model.weights.provenance.min_people < candidate.weights.provenance.min_people


def is_expired(baseline: Baseline, latest_time: datetime, max_age_days: int) -> bool:
    """Age is measured in event time, so the system clock does not affect the result."""
    return latest_time - baseline.model.info.trained_through > timedelta(max_age_days)
