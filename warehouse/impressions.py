"""The views that attribute clicks, downloads and orders to the responses that were shown.

They read only `events`, so late files, retention and erasure apply without further state. The SQL
is limited to what `bigquery.dialect` translates, which has no arrays. Outer joins have only
equality conditions, because DuckDB executes others as nested loops.
"""

import pyarrow as pa

from ..core.people import ACCOUNT_SQL, IS_HUMAN_SQL, IS_IMPRESSION_SQL, SESSION_SQL
from ..core.recommendation_ids import KIND_CODES, RECOMMENDATION_ID_PATTERN

# From an impression to a click, and from a click to a download or an order.
ATTRIBUTION_WINDOW_DAYS = 7

_TEXT, _INTEGER, _BOOLEAN = pa.string(), pa.int64(), pa.bool_()
_COMMON_FIELDS = {
    "recommendationId": _TEXT,
    "date": pa.date32(),
    **dict.fromkeys(["modelVersion", "kind", "placement"], _TEXT),
    "experiment": _INTEGER,
    **dict.fromkeys(["arm", "visitor", "ip"], _TEXT),
}
_OUTCOMES = ("clicked", "downloaded", "ordered")
IMPRESSION_VIEW_FIELDS: dict[str, dict[str, pa.DataType]] = {
    "impressions": {
        **_COMMON_FIELDS,
        "assignmentUnit": _TEXT,
        "timestamp": pa.timestamp("us", "UTC"),
        "eventId": _INTEGER,
        "componentIds": _TEXT,
        **dict.fromkeys(["shownCount", "clickCount"], _INTEGER),
        **dict.fromkeys(_OUTCOMES, _BOOLEAN),
        **{f"{outcome}Positions": _TEXT for outcome in _OUTCOMES},
    },
    "impression_positions": {
        **_COMMON_FIELDS,
        "position": _INTEGER,
        "componentId": _TEXT,
        **dict.fromkeys(_OUTCOMES, _BOOLEAN),
    },
}

_WINDOW = f"INTERVAL {ATTRIBUTION_WINDOW_DAYS} DAY"
_SEPARATOR = """'","'"""  # between the elements of componentIds


def _encode_json_string(text: str) -> str:
    return rf"""'"' || replace(replace({text}, '\', '\\'), '"', '\"') || '"'"""


def _count_separators(text: str) -> str:
    return f"(length({text}) - length(replace({text}, {_SEPARATOR}, '..')))"


def _extract_listed_id(text: str) -> str:
    """The element at `position` of the JSON array `text`, still escaped but without its quotes."""
    return f"split_part(substr({text}, 3, length({text}) - 4), {_SEPARATOR}, abs(position))"


def _extract_id_field(number: int) -> str:
    return f"nullif(split_part(valid_id, '.', {number}), '')"


def _list_positions(condition: str) -> str:
    text = f"CASE WHEN {condition} THEN click_position::TEXT END"
    return f"string_agg({text}, ',' ORDER BY click_position NULLS FIRST)"


def _select_responses(condition: str) -> str:
    """One row for each response, from its first impression."""
    return f"""
        SELECT recommendationId, date, timestamp, eventId, visitor, ip, assignmentUnit,
            coalesce(componentIds, collected_ids) AS shown_ids
        FROM visitor_events LEFT JOIN collected_lists ON recommendationId = list_id
        WHERE is_impression AND {condition}
        QUALIFY row_number() OVER (PARTITION BY recommendationId ORDER BY timestamp, eventId) = 1"""


_DIGITS = " UNION ALL ".join(f"SELECT {digit} AS digit" for digit in range(10))
# From 1 to 100.
_POSITIONS = f"""
    digits AS ({_DIGITS}), positions AS (
        SELECT (10 * tens.digit + units.digit + 1)::BIGINT AS position
        FROM digits AS tens CROSS JOIN digits AS units
    )"""

# `part` is a JSON string, so that it can be found in componentIds. A visitor who signs in after a
# click is the same visitor.
_VISITOR_EVENTS = f"""
    human_events AS (
        SELECT recommendationId, date, timestamp, eventId, sourceLine, searchPosition, ip,
            user_email, componentIds, relatedComponent_componentId, originalComponent_componentId,
            lower(coalesce(eventType, '')) AS event_type, {IS_IMPRESSION_SQL} AS is_impression,
            coalesce(user_userId, sessionId, jsessionId) AS assignmentUnit,
            {ACCOUNT_SQL} AS account_id, {SESSION_SQL} AS session_key
        FROM events WHERE {IS_HUMAN_SQL}
    ), session_owners AS (
        SELECT session_key AS owned_session, min(account_id) AS owner_id
        FROM human_events WHERE account_id IS NOT NULL AND session_key IS NOT NULL
        GROUP BY session_key HAVING min(account_id) = max(account_id)
    ), visitor_events AS (
        SELECT recommendationId, date, timestamp, eventId, sourceLine, ip, componentIds,
            event_type, is_impression, assignmentUnit,
            coalesce(account_id, owner_id, session_key, user_email, ip) AS visitor,
            {_encode_json_string(
                "coalesce(relatedComponent_componentId, originalComponent_componentId)"
            )} AS part
        FROM human_events LEFT JOIN session_owners ON session_key = owned_session
    )"""

# For a site that logs one impression for each part.
_COLLECTED_LISTS = f"""
    single_parts AS (
        SELECT recommendationId AS list_id, relatedComponent_componentId AS part_id,
            min(searchPosition) AS logged_position, min(timestamp) AS first_time,
            min(sourceLine) AS first_line
        FROM human_events
        WHERE is_impression AND componentIds IS NULL AND relatedComponent_componentId IS NOT NULL
        GROUP BY recommendationId, relatedComponent_componentId
    ), collected_lists AS (
        SELECT list_id, '[' || string_agg({_encode_json_string("part_id")}, ',' ORDER BY
            logged_position NULLS FIRST, first_time NULLS FIRST, first_line NULLS FIRST,
            part_id NULLS FIRST) || ']' AS collected_ids
        FROM single_parts GROUP BY list_id
    )"""

_IS_CONVERTED = f"""contains(converted_parts, part)
    AND conversion_time BETWEEN timestamp AND timestamp + {_WINDOW}"""
# One row for each response and clicked part. A download or an order with a recommendationId is a
# click on each part that it lists, and on its `part`.
_CLICKS = f"""
    conversions AS (
        SELECT visitor AS converted_visitor, event_type AS conversion_type,
            timestamp AS conversion_time,
            coalesce(part, '') || coalesce(componentIds, '') AS converted_parts
        FROM visitor_events WHERE event_type IN ('download', 'order')
    ), attributed_events AS (
        SELECT recommendationId, timestamp, visitor, event_type, part AS single_part, componentIds,
            CASE WHEN event_type IN ('download', 'order') AND componentIds IS NOT NULL
                THEN 1 + {_count_separators("componentIds")} ELSE 0 END AS listed_count
        FROM visitor_events
        WHERE recommendationId IS NOT NULL AND NOT is_impression AND event_type <> 'compare'
    ), click_events AS (
        SELECT recommendationId, timestamp, visitor,
            CASE WHEN position <= listed_count
                THEN '"' || {_extract_listed_id("componentIds")} || '"' ELSE single_part END AS part
        FROM attributed_events JOIN positions ON position <= listed_count + 1
        WHERE position <= listed_count OR single_part IS NOT NULL
            OR event_type NOT IN ('download', 'order')
    ), clicks AS (
        SELECT recommendationId AS click_id, part AS clicked_part,
            min(timestamp) - {_WINDOW} AS min_impression_time,
            bool_or(conversion_type = 'download' AND {_IS_CONVERTED}) AS has_download,
            bool_or(conversion_type = 'order' AND {_IS_CONVERTED}) AS has_order
        FROM click_events LEFT JOIN conversions ON visitor = converted_visitor
        GROUP BY recommendationId, part
    )"""

_HAS_CLICK = "recommendationId IN (SELECT recommendationId FROM click_events)"
# One row for each clicked response. Ordered aggregates need much memory for each group, so other
# responses are joined later. A click may precede its impression, since clocks differ and a page may
# report as it closes.
_OUTCOME_ROWS = f"""
    response_clicks AS (
        SELECT click_id, has_download, has_order,
            1 + {_count_separators("substr(shown_ids, 1, strpos(shown_ids, clicked_part))")}
                AS click_position
        FROM ({_select_responses(_HAS_CLICK)}) AS clicked_responses
        JOIN clicks ON recommendationId = click_id
        WHERE timestamp >= min_impression_time AND coalesce(contains(shown_ids, clicked_part), true)
    ), outcomes AS (
        SELECT click_id, count(*) AS click_count,
            bool_or(has_download) AS is_downloaded, bool_or(has_order) AS is_ordered,
            {_list_positions("true")} AS clicked_list,
            {_list_positions("has_download")} AS downloaded_list,
            {_list_positions("has_order")} AS ordered_list
        FROM response_clicks GROUP BY click_id
    )"""

_KIND_BRANCHES = " ".join(f"WHEN '{code}' THEN '{kind}'" for kind, code in KIND_CODES.items())
_IMPRESSIONS = f"""
    WITH {_POSITIONS}, {_VISITOR_EVENTS}, {_COLLECTED_LISTS}, {_CLICKS}, {_OUTCOME_ROWS},
    parsed_responses AS (
        SELECT *, CASE WHEN regexp_matches(recommendationId, '{RECOMMENDATION_ID_PATTERN}')
            THEN recommendationId END AS valid_id
        FROM ({_select_responses("recommendationId IS NOT NULL")}) AS responses
    )
    SELECT recommendationId, date,
        {_extract_id_field(1)} AS modelVersion,
        CASE {_extract_id_field(2)} {_KIND_BRANCHES} END AS kind,
        {_extract_id_field(4)} AS placement,
        regexp_replace({_extract_id_field(3)}, '[^0-9]', '', 'g')::BIGINT AS experiment,
        regexp_replace({_extract_id_field(3)}, '[0-9]', '', 'g') AS arm,
        visitor, ip, assignmentUnit, timestamp, eventId, shown_ids AS componentIds,
        coalesce(1 + {_count_separators("shown_ids")}, 0) AS shownCount,
        coalesce(click_count, 0) AS clickCount,
        click_id IS NOT NULL AS clicked,
        coalesce(is_downloaded, false) AS downloaded,
        coalesce(is_ordered, false) AS ordered,
        '[' || coalesce(clicked_list, '') || ']' AS clickedPositions,
        '[' || coalesce(downloaded_list, '') || ']' AS downloadedPositions,
        '[' || coalesce(ordered_list, '') || ']' AS orderedPositions
    FROM parsed_responses LEFT JOIN outcomes ON recommendationId = click_id"""

_POSITION_OUTCOMES = ", ".join(
    f"""CASE WHEN {outcome} THEN contains(
        ',' || trim({outcome}Positions, '[]') || ',', ',' || position::TEXT || ','
    ) ELSE false END AS {outcome}"""
    for outcome in _OUTCOMES
)
_IMPRESSION_POSITIONS = rf"""
    WITH {_POSITIONS}
    SELECT {", ".join(_COMMON_FIELDS)}, position,
        regexp_replace({_extract_listed_id("componentIds")}, '\\(.)', '\1', 'g') AS componentId,
        {_POSITION_OUTCOMES}
    FROM impressions JOIN positions ON position <= shownCount"""

# In dependency order.
IMPRESSION_VIEWS = {"impressions": _IMPRESSIONS, "impression_positions": _IMPRESSION_POSITIONS}
