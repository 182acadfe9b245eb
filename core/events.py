"""The fields of an event and of a component, by their flattened names."""

import pyarrow as pa

_TEXT, _INTEGER, _REAL = pa.string(), pa.int64(), pa.float64()

COMPONENT_FIELDS: dict[str, pa.DataType] = {
    "componentId": _TEXT,
    "componentNumber": _TEXT,
    "style": _TEXT,
    "family": _TEXT,
    "maker": _TEXT,
    "familyPath": _TEXT,
    "familyId": _TEXT,
    "nasaGroup": _TEXT,
    "nasaSection": _TEXT,
    "qualified": pa.bool_(),
}
# The part on the referring page, and the part that the visitor navigated to.
COMPONENT_ROLES = ("originalComponent", "relatedComponent")


def _prefix_fields(parent: str, **fields: pa.DataType) -> dict[str, pa.DataType]:
    return {f"{parent}_{name}": data_type for name, data_type in fields.items()}


def _create_text_fields(names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names.split(), _TEXT)


# Add new fields here. Stored events lack them, so the next run re-reads the logs. Event ids must
# not change, so these are hashed like the unknown fields that they once were.
ADDED_FIELDS: tuple[str, ...] = ("eventType", "recommendationId", "componentIds")

EVENT_FIELDS: dict[str, pa.DataType] = {
    "date": pa.date32(),
    "time": pa.time64("us"),
    **_create_text_fields("jsessionId sessionId ip refererURL origin searchId"),
    "searchPosition": _INTEGER,
    **_prefix_fields("user", **_create_text_fields("userId email")),
    **_prefix_fields(
        "application",
        quality=_TEXT,
        radiationMinimum=_REAL,
        radiationMaximum=_REAL,
        typeOfSatellite=_TEXT,
    ),
    **_prefix_fields(
        "geoIp",
        **_create_text_fields(
            "continentCode countryCode countryName regionCode regionName city status"
        ),
        latitude=_REAL,
        longitude=_REAL,
    ),
    **_prefix_fields("device", **_create_text_fields("os manufacturer group type")),
    **_prefix_fields(
        "device_browser",
        **_create_text_fields(
            "renderingEngine manufacturer name majorVersion minorVersion group type version"
        ),
    ),
    **_prefix_fields("originalComponent", **COMPONENT_FIELDS),
    **_prefix_fields("relatedComponent", **COMPONENT_FIELDS),
    **dict.fromkeys(ADDED_FIELDS, _TEXT),
}

APPLICATION_FIELDS = tuple(name for name in EVENT_FIELDS if name.startswith("application_"))
PERSONAL_FIELDS = ("ip", "user_email", "user_userId", "sessionId", "jsessionId")

# Computed for each day by `ingest.visitor_flags`. A shard without these columns reads as false.
VISITOR_FLAGS = ("isRobot", "hasSharedUserId", "hasSharedSessionId")

# Columns that ingestion adds to the logged fields.
DERIVED_FIELDS: dict[str, pa.DataType] = {
    "timestamp": pa.timestamp("us", "UTC"),
    "searchText": _TEXT,
    "eventId": _INTEGER,
    "sourceId": _TEXT,
    "sourceLine": _INTEGER,  # the record's line in its log; null in rows stored by format 1
    **dict.fromkeys(VISITOR_FLAGS, pa.bool_()),
}


def get_stored_type(name: str) -> pa.DataType:
    """Return the Arrow type of the log field `name`. Fields added by the settings are text."""
    return EVENT_FIELDS.get(name, _TEXT)
