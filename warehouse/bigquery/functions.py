"""GoogleSQL equivalents of DuckDB's functions and types.

Function templates are keyed by (name, argument count).
"""


def _create_identity_templates(names: str, *argument_counts: int) -> dict[tuple[str, int], str]:
    return {
        (name, count): f"{name.upper()}({', '.join(f'{{{n}}}' for n in range(count))})"
        for name in names.split()
        for count in argument_counts
    }


AGGREGATES = {
    **_create_identity_templates("count sum avg min max any_value stddev_samp stddev_pop", 1),
    ("count_if", 1): "SUM(CAST({0} AS INT64))",  # over no rows, COUNTIF is 0 but DuckDB is null
    ("bool_or", 1): "LOGICAL_OR({0})",
    ("bool_and", 1): "LOGICAL_AND({0})",
    ("string_agg", 2): "STRING_AGG({0}, {1})",  # the second argument includes any ORDER BY
}

DATE_PARTS = {
    **{
        part: f"EXTRACT({part.upper()} FROM {{0}})"
        for part in ("year", "isoyear", "quarter", "month", "day", "hour", "minute")
    },
    "week": "EXTRACT(ISOWEEK FROM {0})",
    "isodow": "(MOD(EXTRACT(DAYOFWEEK FROM {0}) + 5, 7) + 1)",
}

FUNCTIONS = {
    **AGGREGATES,
    **{(part, 1): template for part, template in DATE_PARTS.items()},
    **_create_identity_templates("row_number rank dense_rank", 0),
    **_create_identity_templates("lag lead", 1, 2, 3),
    **_create_identity_templates("abs floor ceil ln log10 sqrt exp lower upper length", 1),
    **_create_identity_templates("round", 1, 2),
    **_create_identity_templates("nullif ifnull pow starts_with strpos", 2),
    **_create_identity_templates("replace", 3),
    **_create_identity_templates("coalesce", *range(1, 17)),
    # DuckDB ignores null arguments, whereas BigQuery returns null.
    ("least", 2): "LEAST(COALESCE({0}, {1}), COALESCE({1}, {0}))",
    ("greatest", 2): "GREATEST(COALESCE({0}, {1}), COALESCE({1}, {0}))",
    ("trim", 1): r"REGEXP_REPLACE({0}, r'^\p{{Zs}}+|\p{{Zs}}+$', '')",  # spaces, but not tabs
    ("trim", 2): "TRIM({0}, {1})",
    ("contains", 2): "(STRPOS({0}, {1}) > 0)",
    ("regexp_matches", 2): "REGEXP_CONTAINS({0}, {1})",
}

# Equivalent only for certain values of one constant argument. Each entry has that argument's index
# and templates by regular expression of its SQL. {keyword} is the unquoted constant.
CONSTANT_ARGUMENT_FUNCTIONS: dict[tuple[str, int], tuple[int, dict[str, str]]] = {
    ("date_part", 2): (0, {part: sql.format("{1}") for part, sql in DATE_PARTS.items()}),
    ("date_diff", 3): (0, {"day": "DATE_DIFF(CAST({2} AS DATE), CAST({1} AS DATE), DAY)"}),
    ("date_trunc", 2): (
        0,
        {
            "day|month|quarter|year": "DATE_TRUNC(CAST({1} AS DATE), {keyword})",
            "week": "DATE_TRUNC(CAST({1} AS DATE), ISOWEEK)",  # BigQuery's WEEK starts on Sunday
            "hour|minute": "TIMESTAMP_TRUNC({1}, {keyword})",
        },
    ),
    ("regexp_replace", 4): (3, {"g": "REGEXP_REPLACE({0}, {1}, {2})"}),
    # DuckDB counts a negative index from the end.
    ("split_part", 3): (
        2,
        {r"[1-9]\d*|abs\(.*\)": "COALESCE(SPLIT({0}, {1})[SAFE_ORDINAL({2})], '')"},
    ),
    **{(name, 2): (1, {r"[1-9]\d*": "SUBSTR({0}, {1})"}) for name in ("substr", "substring")},
    **{(name, 3): (1, {r"[1-9]\d*": "SUBSTR({0}, {1}, {2})"}) for name in ("substr", "substring")},
}

TYPES = {
    **dict.fromkeys(["TEXT", "VARCHAR"], "STRING"),
    **dict.fromkeys(["TINYINT", "SMALLINT", "INT", "BIGINT"], "INT64"),
    **dict.fromkeys(["TIMESTAMP", "TIMESTAMPTZ"], "TIMESTAMP"),
    "DOUBLE": "FLOAT64",
    "BOOLEAN": "BOOL",
    "DATE": "DATE",
    "TIME": "TIME",
}
