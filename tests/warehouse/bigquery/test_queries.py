"""Each query runs on both engines, with events that expose differences in their semantics."""

from datetime import UTC, date, datetime, time

import pyarrow as pa
import pytest

from partrec.analytics.hotzones.demand import build_demand_sql
from partrec.core.errors import SettingsError
from partrec.warehouse.bigquery.dialect import translate_query
from partrec.warehouse.bigquery.looker import build_report_queries
from partrec.warehouse.bigquery.settings import BigQuerySettings
from tests.fakes.bigquery import FakeBigQuery
from tests.fakes.storage import FakeCloudStorage
from tests.warehouse.bigquery.warehouses import MONDAY, SyntheticWarehouse

SUNDAY = "2023-05-14"
TEXTS = ["Rad Hard", "rad hard", " it's\t", "a\\b", "a%b\n", "x/y/z", None]


def make_event(number, day):
    time_of_day = time(number, 30, 0, 250)
    return {
        "eventId": number,
        "time": time_of_day,
        "timestamp": datetime.combine(date.fromisoformat(day), time_of_day, UTC),
        "searchId": f"s{number // 2}" if number % 4 else None,
        "searchText": TEXTS[number % 7],
        "searchPosition": [0, 1, 5, None, -7][number % 5],
        "sessionId": f"v{number % 6}",
        "geoIp_countryCode": ["DE", "FR", None][number % 3],
        "geoIp_latitude": [48.14, None, -3.55][number % 3],
        "geoIp_longitude": 11.58,
        "application_quality": "Space",
        "relatedComponent_componentId": [None, "0805", "12"][number % 3],
        "relatedComponent_qualified": [True, False, None, True][number % 4],
    }


@pytest.fixture(scope="module")
def engines():
    with FakeCloudStorage() as bucket, FakeBigQuery(bucket):
        warehouse = SyntheticWarehouse()
        ids_by_day = {SUNDAY: range(10), MONDAY: range(10, 24)}
        warehouse.publish_days(
            {day: [make_event(n, day) for n in numbers] for day, numbers in ids_by_day.items()}
        )
        warehouse.load_bigquery()
        with warehouse.open_engine(
            BigQuerySettings()
        ) as duckdb, warehouse.open_engine() as bigquery:
            yield duckdb, bigquery


def build_select(*expressions):
    return f"SELECT {', '.join(expressions)} FROM events ORDER BY eventId"


QUERIES = {
    "all columns": "FROM searches ORDER BY eventId",
    "some columns": "SELECT * EXCLUDE (ip, time) FROM components ORDER BY eventId LIMIT 3 OFFSET 1",
    "no rows": "SELECT date, searchText FROM events WHERE false",
    "arithmetic": build_select(
        *(f"eventId {operator} searchPosition" for operator in ("/", "//", "%", "*")),
        "1 + eventId % 5 * 2 - -searchPosition % 3",
        "least(searchPosition, 2), greatest(geoIp_latitude, 0), abs(searchPosition)",
        "round(geoIp_latitude, 1), floor(geoIp_latitude), ceil(geoIp_latitude), pow(eventId, 2)",
        "ln(eventId + 1), log10(eventId + 1), sqrt(eventId), eventId * 0.5",
    ),
    "text": build_select(
        "lower(searchText) || '\\''\"', upper(searchText), length(searchText), trim(searchText)",
        "trim(searchText, 'ad'), substr(searchText, 2), substring(searchText, 1, 3)",
        "replace(searchText, '\\', '\n'), split_part(searchText, '/', 2)",
        "split_part(coalesce(searchText, ''), '/', abs(eventId % 4))",
        "contains(searchText, 'ha'), starts_with(searchText, 'a'), strpos(searchText, 'b')",
        "searchText LIKE 'a\\%', searchText ILIKE 'RAD%', searchText NOT LIKE '%b_'",
        r"regexp_matches(searchText, '\sh'), regexp_replace(searchText, '(\w)\W', '\1', 'g')",
    ),
    "dates": build_select(
        *(f"date_trunc('{part}', date)" for part in ("week", "month", "year")),
        "date_trunc('hour', timestamp), date_diff('day', DATE '2023-05-01', date), date - 7",
        "isodow(date), week(date), year(date), hour(timestamp), extract(minute FROM timestamp)",
        "date_part('month', date), timestamp - INTERVAL 2 HOURS, date < current_date",
    ),
    "logic and casts": build_select(
        "if(searchPosition > 0, 'a', NULL), CASE searchPosition WHEN 1 THEN 2 ELSE 3 END",
        "searchPosition IS DISTINCT FROM 1 AND eventId > 3 AS named",
        "searchPosition NOT IN (1, 5), eventId BETWEEN 3 AND 9, relatedComponent_qualified IS TRUE",
        "coalesce(searchId, searchText, ''), nullif(searchPosition, 0), searchId IS NOT NULL",
        "eventId::TEXT, TRY_CAST(relatedComponent_componentId AS INT), timestamp::DATE",
    ),
    "aggregates": """SELECT geoIp_countryCode, count(), count(DISTINCT searchId), sum(eventId),
        avg(searchPosition), min(time), max(timestamp), count_if(relatedComponent_qualified),
        bool_or(relatedComponent_qualified), count(*) FILTER (WHERE searchPosition > 0),
        count(DISTINCT sessionId) FILTER (WHERE eventId > 9),
        string_agg(searchId, '/' ORDER BY searchPosition, eventId DESC) FILTER (WHERE eventId > 2)
        FROM events GROUP BY ALL ORDER BY 1""",
    "windows": """SELECT eventId, rank() OVER (ORDER BY searchPosition), lag(eventId) OVER w,
        sum(eventId) OVER (ORDER BY searchPosition),
        count(*) FILTER (WHERE eventId > 4) OVER (ORDER BY searchPosition DESC NULLS FIRST),
        sum(eventId) OVER (ORDER BY eventId ROWS BETWEEN 2 PRECEDING AND CURRENT ROW)
        FROM events WINDOW w AS (PARTITION BY date ORDER BY eventId) ORDER BY 1""",
    "top of each day": """SELECT date, lower(searchText) AS term, count(*) AS n FROM searches
        GROUP BY date, term QUALIFY row_number() OVER (PARTITION BY date ORDER BY n DESC, term) < 3
        ORDER BY date, n DESC, term""",
    "an alias used early": """SELECT eventId + 1 AS next, next * 2 AS "Twice, 100%" FROM events
        WHERE next % 2 = 0 ORDER BY "Twice, 100%" DESC""",
    "an alias like its table": """SELECT date, count(*) AS searches FROM searches
        GROUP BY date HAVING count(*) > 1 ORDER BY searches""",
    "an alias like its column": """SELECT lower(searchText) AS searchText, sum(eventId) AS eventId
        FROM events GROUP BY searchText HAVING sum(eventId) > 9 ORDER BY eventId, 1""",
    "a key before an alias": """SELECT sum(searchPosition) AS searchPosition FROM events
        GROUP BY searchPosition HAVING searchPosition > 1 ORDER BY 1""",
    "a column before an alias": """SELECT -eventId AS eventId FROM events
        QUALIFY row_number() OVER (ORDER BY eventId) < 4 ORDER BY eventId + 0""",
    "a grouped expression": """SELECT eventId % 3 AS rest, (eventId % 3) + count(*) FROM events
        GROUP BY 1 HAVING rest > 0 ORDER BY rest""",
    "joins": """WITH searches AS (SELECT date, count(*) AS searches FROM events GROUP BY 1)
        SELECT date, searches, count(c.eventId) FROM searches LEFT JOIN components c USING (date)
        GROUP BY ALL ORDER BY date""",
    "subqueries": """SELECT eventId, (SELECT max(eventId) FROM searches) FROM events e
        WHERE eventId IN (SELECT eventId FROM components)
        AND EXISTS (SELECT 1 FROM searches s WHERE s.eventId = e.eventId + 1) ORDER BY 1""",
    "sets": """SELECT * FROM (SELECT 'a' AS kind, sessionId FROM searches
        UNION SELECT 'b', sessionId FROM components) ORDER BY kind, sessionId DESC""",
    "a sorted union": """SELECT eventId FROM searches UNION ALL SELECT 100 UNION ALL
        SELECT searchPosition FROM components ORDER BY 1 DESC LIMIT 20""",
    "set operations in parentheses": """(SELECT eventId FROM searches UNION SELECT 1)
        UNION ALL (SELECT NULL) ORDER BY 1""",
    "coercions": build_select(
        "date = '2023-05-14', timestamp > '2023-05-14 05:00:00', coalesce(geoIp_latitude, eventId)",
        "date > current_date - INTERVAL 7 DAY, (eventId > 3) = relatedComponent_qualified",
        "searchText || eventId, geoIp_latitude::INT % 2",
        "count(*) OVER (PARTITION BY geoIp_latitude::INT)",
    ),
    "a difference": """(SELECT * FROM searches) EXCEPT (SELECT * FROM components)
        ORDER BY eventId""",
    "hot zones": build_demand_sql(date(2023, 5, 1), 2, category="origin", monthly=True, where=""),
    **{name: f"{query} ORDER BY 1, 2, 3" for name, query in build_report_queries(2).items()},
}


@pytest.mark.parametrize("name", QUERIES)
def test_both_engines_return_the_same_result(engines, name):
    expected, actual = (engine.run_query(QUERIES[name]) for engine in engines)
    assert actual.schema == expected.schema
    assert actual.to_pydict() == expected.to_pydict()
    assert len(actual) or name == "no rows"


@pytest.mark.parametrize("name", ["all columns", "aggregates", "no rows"])
def test_both_engines_create_the_same_view(engines, name):
    table = name.replace(" ", "_")
    for engine in engines:
        engine.create_view(table, QUERIES[name])
    expected, actual = (
        engine.local_connection.execute(f"FROM {table} ORDER BY ALL").arrow() for engine in engines
    )
    assert actual.equals(expected)


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("DELETE FROM events", "not one SELECT"),
        ("SELECT 1 FROM events; DROP TABLE events", "not one SELECT"),
        ("SELECT median(eventId) FROM events", "median"),
        ("SELECT substr(searchText, 0, 2) FROM events", "substr"),
        ("SELECT split_part(searchText, '/', eventId) FROM events", "split_part"),
        ("SELECT regexp_replace(searchText, 'a', 'b') FROM events", "regexp_replace"),
        ("SELECT date FROM events GROUP BY ROLLUP (date)", "ROLLUP"),
        ("SELECT searchText[1] FROM events", r"searchText\[1\]"),
        ("SELECT DISTINCT ON (date) ip FROM events", "DISTINCT ON"),
        ("SELECT * REPLACE (1 AS ip) FROM events", "REPLACE"),
        ("SELECT * FROM events NATURAL JOIN searches", "NATURAL"),
        ("SELECT * FROM events ANTI JOIN searches USING (eventId)", "ANTI"),
        ("SELECT * FROM events, catalogue", "catalogue is not a BigQuery table"),
        ("SELECT * FROM payroll.events", "payroll"),
        ("SELECT nothing FROM events", "nothing"),
    ],
)
def test_unsupported_constructs_are_rejected(engines, sql, cause):
    with pytest.raises(SettingsError, match=f"{cause}.*--local"):
        engines[1].run_query(sql)


# DuckDB accepts each of these. The GoogleSQL of mid-2023 rejects its literal translation.
@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        (build_select("count(*) OVER (ORDER BY eventId RANGE 2 PRECEDING)"), "RANGE frame"),
        (build_select("rank() OVER ()"), "rank without ORDER BY"),
        (build_select("lag(ip) OVER (ORDER BY eventId ROWS 1 PRECEDING)"), "lag with a frame"),
        (build_select("lag(ip, eventId) OVER (ORDER BY eventId)"), "not a constant"),
        (build_select("count(*) OVER (PARTITION BY geoIp_latitude)"), "PARTITION BY a FLOAT64"),
        (build_select("geoIp_latitude % 2"), "% of FLOAT64, INT64"),
        (build_select("eventId // 0.5"), "// of INT64, FLOAT64"),
        (build_select("date_trunc('hour', date)"), "date_trunc of DATE"),
        (build_select("hour(date)"), "hour of DATE"),
        (build_select("coalesce(searchText, eventId)"), "STRING mixed with INT64"),
        (build_select("timestamp > date"), "TIMESTAMP mixed with DATE"),
        (build_select("geoIp_latitude::BOOLEAN"), "cast from FLOAT64 to BOOL"),
        (build_select("eventId + NULL"), "NULL as an operand"),
        (build_select("eventId > 1 IS NULL"), "chained comparisons"),
        ("SELECT eventId FROM events WHERE eventId", "not boolean"),
        ("SELECT ip FROM events UNION SELECT ip FROM events UNION ALL SELECT 'a'", "different set"),
        ("SELECT ip FROM events UNION ALL SELECT eventId FROM events", "STRING mixed with INT64"),
        ("SELECT ip FROM events OFFSET 2", "OFFSET without LIMIT"),
        ("SELECT ip FROM events LIMIT 1 + 1", "LIMIT that is not an integer"),
        ("SELECT DISTINCT ip FROM events ORDER BY eventId", "DISTINCT ordered by eventId"),
        (
            "WITH t AS (SELECT avg(eventId) AS mean FROM events) SELECT mean % 2 FROM t",
            "% of FLOAT",
        ),
    ],
)
def test_invalid_googlesql_is_rejected_before_it_is_sent(engines, sql, cause):
    duckdb, bigquery = engines
    assert len(duckdb.run_query(sql))
    with pytest.raises(SettingsError, match=f"{cause}.*--local"):
        bigquery.run_query(sql)


@pytest.mark.parametrize("text", ["\\", "\\' OR true --", "'''", '`"\r\n*/', "\\x27", "é𝄞"])
def test_literals_and_identifiers_are_escaped(engines, text):
    constant, name = text.replace("'", "''"), text.replace('"', '""')
    result = engines[1].run_query(f"SELECT '{constant}' AS \"{name}\" /* ' */ FROM events LIMIT 1")
    assert result.to_pylist() == [{text: text}]


def test_translation_produces_the_expected_googlesql():
    sql = "SELECT date_trunc('week', date) AS week, count(*) / 7 FROM searches GROUP BY ALL"
    assert translate_query(sql, {"date": pa.date32()}, "`p.d.{}`".format) == (
        "SELECT DATE_TRUNC(CAST(`from_searches`.`date` AS DATE), ISOWEEK) AS `week`, "
        "(SAFE_DIVIDE(COUNT(*), 7)) AS `_col_1` FROM `p.d.searches` AS `from_searches` GROUP BY 1"
    )
