"""Values that sites write in a user or session field when there is no id."""

PLACEHOLDER_ID_FIELDS = ("user_userId", "user_email", "sessionId", "jsessionId")

_NIL_UUID = "00000000-0000-0000-0000-000000000000"
_UUIDS = (_NIL_UUID, _NIL_UUID.replace("0", "f"))
_MAX_ZERO_COUNT = 64

# In lower case. A finite set, because stored ids can only be compared by their pseudonyms.
PLACEHOLDER_IDS = frozenset(
    [
        *("0" * count for count in range(1, _MAX_ZERO_COUNT + 1)),
        *("-1", "0.0", "-1.0"),
        *("4294967295", "18446744073709551615"),  # -1 as an unsigned integer
        *(form for uuid in _UUIDS for form in (uuid, f"{{{uuid}}}", uuid.replace("-", ""))),
        *("guest", "anon", "anonymous", "anonymoususer", "unauthenticated", "nobody", "default"),
        *("-", "null", "(null)", "nil", "<nil>", "none", "(none)", "nan", "n/a", "false"),
        *("undefined", "unknown", "unset", "not set", "(not set)", "[object object]"),
        "deleted",  # the value that PHP gives a cookie to clear it
    ]
)


def is_placeholder_id(value: str) -> bool:
    return value.strip().lower() in PLACEHOLDER_IDS


def list_placeholder_spellings() -> list[str]:
    """`PLACEHOLDER_IDS` in their usual letter cases, for matching against stored pseudonyms."""
    cases = (str.lower, str.upper, str.title, str.capitalize)
    spellings = {change_case(value) for value in PLACEHOLDER_IDS for change_case in cases}
    return sorted({*spellings, "NaN", "anonymousUser", "AnonymousUser", "[object Object]"})
