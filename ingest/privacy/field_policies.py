"""The redaction rules of each text field.

Every policy redacts e-mail addresses, IPv6 addresses, host names with an IPv4 address, and the IP
address of the same event.
"""

from dataclasses import dataclass, replace
from typing import Literal

from ...core.events import COMPONENT_ROLES, EVENT_FIELDS

# A shorter id could be part of anything, so it matches only as a complete word.
DISTINCTIVE_ID_LENGTH = 6
TOKEN_PATTERN = r"^[A-Za-z0-9._-]{1,64}$"


@dataclass(frozen=True)
class FieldPolicy:
    # Applies to the user and session ids of the same event.
    min_id_length: int = DISTINCTIVE_ID_LENGTH
    # Disables the rules that product data would trigger: telephone numbers, id-like values, the
    # ids of other events, and the event's ids if they may equal a part number or a maker.
    is_product_data: bool = False
    redact_phone_numbers: bool = True
    redact_ambiguous_ips: bool = True
    urls: Literal["whole_value", "embedded", "ignored"] = "embedded"
    # For keys, whose distinct values a marker would merge.
    pseudonymize_on_match: bool = False
    # The value must match TOKEN_PATTERN or be partrec's own id, so it may look like an id.
    is_token: bool = False

    @property
    def redacts_likely_ids(self) -> bool:
        return not (self.is_product_data or self.is_token)


# In the name of a file, 01-05-23-10-30 is a time.
NAME_POLICY = FieldPolicy(min_id_length=3, redact_phone_numbers=False)
_FREE_TEXT_POLICY = FieldPolicy(min_id_length=3)
_PRODUCT_TEXT_POLICY = FieldPolicy(is_product_data=True, redact_phone_numbers=False)
_PRODUCT_CODE_POLICY = replace(_PRODUCT_TEXT_POLICY, redact_ambiguous_ips=False, urls="ignored")

# A value of these fields is not personal data where the same event repeats it, as in its URL.
PRODUCT_CODE_FIELDS = (
    "device_browser_version",
    *(f"{role}_{name}" for role in COMPONENT_ROLES for name in ("componentId", "componentNumber")),
)
_CATEGORY_CODE_FIELDS = [
    f"{role}_{name}"
    for role in COMPONENT_ROLES
    for name in ("familyId", "nasaGroup", "nasaSection")
]
_PRODUCT_FIELDS = [name for name in EVENT_FIELDS if name.startswith((*COMPONENT_ROLES, "device_"))]

_POLICIES = {
    **dict.fromkeys(EVENT_FIELDS, FieldPolicy()),
    **dict.fromkeys(_PRODUCT_FIELDS, _PRODUCT_TEXT_POLICY),
    **dict.fromkeys([*PRODUCT_CODE_FIELDS, *_CATEGORY_CODE_FIELDS], _PRODUCT_CODE_POLICY),
    "origin": _FREE_TEXT_POLICY,
    "refererURL": replace(_FREE_TEXT_POLICY, urls="whole_value"),
    "searchId": FieldPolicy(redact_phone_numbers=False, pseudonymize_on_match=True),
    "recommendationId": FieldPolicy(urls="ignored", pseudonymize_on_match=True, is_token=True),
    "componentIds": _PRODUCT_CODE_POLICY,
}


def get_field_policy(field_name: str) -> FieldPolicy:
    """The fields that `privacy.keep` adds, and searchText, are free text."""
    return _POLICIES.get(field_name, _FREE_TEXT_POLICY)
