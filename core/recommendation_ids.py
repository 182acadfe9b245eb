"""The id of a response, from which the pipeline attributes clicks without any server state.

    20230530-56f6395b.s.3b.product_page.9f86d081884c7d65
    model version . request kind . experiment number and arm . placement . random nonce

The version, the experiment and the placement may each be empty. The nonce is last and has a fixed
length, so that a truncated id is malformed rather than misattributed.
"""

import secrets
from enum import StrEnum

PLACEMENT_PATTERN = "[A-Za-z0-9_-]{1,32}"
CONTROL_ARM, TREATMENT_ARM = "a", "b"
_NONCE_BYTES = 8


class RequestKind(StrEnum):
    """The value is the request field that selects the kind."""

    RECOMMENDATION = "history"
    ALTERNATIVES = "similar_to"
    VIEWED_WITH = "viewed_with"
    SEARCH = "query"
    SORTING = "candidates"


KIND_CODES = {kind: kind.value[0] for kind in RequestKind}
# Valid in Python and in RE2. The groups are the version, kind code, experiment, arm and placement.
RECOMMENDATION_ID_PATTERN = (
    r"^([0-9]{8}-[0-9a-f]{8})?"
    rf"\.([{''.join(KIND_CODES.values())}])"
    rf"\.(?:([0-9]{{1,5}})([{CONTROL_ARM}{TREATMENT_ARM}]))?"
    rf"\.({PLACEMENT_PATTERN})?"
    rf"\.[0-9a-f]{{{2 * _NONCE_BYTES}}}$"
)


def create_recommendation_id(
    model_version: str | None, kind: RequestKind, experiment_arm: str, placement: str | None
) -> str:
    """`experiment_arm` is an experiment's number followed by an arm, or empty."""
    nonce = secrets.token_hex(_NONCE_BYTES)
    return f"{model_version or ''}.{KIND_CODES[kind]}.{experiment_arm}.{placement or ''}.{nonce}"
