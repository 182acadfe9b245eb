"""Runs GoogleSQL on DuckDB, rejecting constructs that BigQuery lacked in mid-2023.

It shares only sqlglot's parser with partrec's translator. BigQuery is stricter about types
than DuckDB; this checks those of MOD, DIV, TIMESTAMP_TRUNC and PARTITION BY, as ZetaSQL does.
"""

import re
from itertools import pairwise

from sqlglot import TokenType, exp
from sqlglot.dialects import BigQuery, DuckDB
from sqlglot.errors import SqlglotError


class InvalidQueryError(Exception):
    pass


_IDENTICAL_FUNCTIONS = """
    count sum avg min max any_value stddev_samp stddev_pop row_number rank dense_rank lag
    lead abs floor ceil ln log10 sqrt exp pow round lower upper length nullif ifnull coalesce
    starts_with strpos replace substr string_agg require_partition_key
""".split()
_FUNCTION_TEMPLATES = {
    "logical_or": "bool_or({0})",
    "logical_and": "bool_and({0})",
    "least": "CASE WHEN ({0}) IS NOT NULL AND ({1}) IS NOT NULL THEN least({0}, {1}) END",
    "greatest": "CASE WHEN ({0}) IS NOT NULL AND ({1}) IS NOT NULL THEN greatest({0}, {1}) END",
    "safe_divide": "(({0}) / ({1}))",
    "div": "(require_int64({0}) // divisor(require_int64({1})))",
    "mod": "(require_int64({0}) % divisor(require_int64({1})))",
    "trim": "trim({0}, {1})",
    "split": "string_split({0}, {1})",
    "regexp_contains": "regexp_matches({0}, {1})",
    "regexp_replace": "regexp_replace({0}, {1}, {2}, 'g')",
}
MACROS = """
CREATE MACRO divisor(x) AS CASE WHEN x = 0 THEN error('division by zero') ELSE x END;
CREATE MACRO require_int64(x) AS CASE WHEN typeof(x) LIKE '%INT%' THEN x
    ELSE error('No matching signature for ' || typeof(x)) END;
CREATE MACRO require_timestamp(x) AS CASE WHEN typeof(x) LIKE 'TIMESTAMP%' THEN x
    ELSE error('No matching signature for ' || typeof(x)) END;
CREATE MACRO require_partition_key(x) AS CASE WHEN typeof(x) <> 'DOUBLE' THEN x
    ELSE error('Partitioning by expressions of type FLOAT64 is not allowed') END
"""
_DATE_PARTS = {part: part for part in "year isoyear quarter month day hour minute".split()}
_DATE_PARTS["isoweek"] = "week"
_TYPES = {
    "STRING": "TEXT",
    "INT64": "BIGINT",
    "FLOAT64": "DOUBLE",
    "NUMERIC": "DECIMAL(38, 9)",
    "BOOL": "BOOLEAN",
    "DATE": "DATE",
    "TIME": "TIME",
    "TIMESTAMP": "TIMESTAMPTZ",
}
_UNSUPPORTED_NODES = (exp.Filter, exp.ILike, exp.Mod, exp.IntDiv, exp.Values, exp.Pivot, exp.Lambda)
_ESCAPES = {**dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True)), **{c: c for c in "\\?\"'`"}}


def to_duckdb(sql, tables):
    """`tables` has the column names of each table, by project.dataset.table."""
    try:
        tokens = BigQuery().tokenize(sql)
        [query] = _Parser().parse(tokens, sql)
    except (SqlglotError, ValueError) as error:
        raise InvalidQueryError(f"Syntax error: {str(error).splitlines()[0]}") from None
    for token, next_token in pairwise(tokens):
        is_set_operator = token.token_type in (TokenType.UNION, TokenType.INTERSECT)
        if token.token_type == TokenType.DCOLON or (
            is_set_operator and next_token.text.upper() not in ("ALL", "DISTINCT")
        ):
            raise InvalidQueryError(f"Syntax error: Unexpected {token.text}")
    if not isinstance(query, exp.Subqueryable):
        raise InvalidQueryError("The fake runs only queries")
    for node, *_ in query.walk():
        _check_node(node, query, tables)
    for window in list(query.find_all(exp.Window)):
        for key in window.args.get("partition_by") or []:
            key.replace(exp.Anonymous(this="require_partition_key", expressions=[key.copy()]))
    return _Generator().generate(query)


def unescape_string(text):
    def unescape_match(match):
        if match[1] in _ESCAPES:
            return _ESCAPES[match[1]]
        if len(match[1]) == 3:
            return chr(int(match[1][1:], 16))
        raise InvalidQueryError(f"Syntax error: Illegal escape sequence: {match[0]}")

    if "\n" in text:
        raise InvalidQueryError("Syntax error: Unclosed string literal")
    return re.sub(r"\\(x[0-9a-fA-F]{2}|.)", unescape_match, text)


def _check_node(node, query, tables):
    options = {key for key, value in node.args.items() if value}
    if isinstance(node, _UNSUPPORTED_NODES) or options & {"grouping_sets", "cube", "method"}:
        raise InvalidQueryError(f"Syntax error: Unexpected {node.key}")
    if isinstance(node, exp.Group) and "all" in options:
        raise InvalidQueryError("Syntax error: Unexpected keyword ALL")
    if "offset" in options and "limit" not in options:
        raise InvalidQueryError("Syntax error: Unexpected keyword OFFSET")
    if isinstance(node, exp.Union) and isinstance(node.parent, exp.Union):
        operators = {
            (operation.key, operation.args["distinct"]) for operation in (node, node.parent)
        }
        if len(operators) > 1:
            raise InvalidQueryError(
                "Syntax error: Different set operations cannot be used in the same query"
            )
    if isinstance(node, exp.WindowSpec) and node.text("kind").upper() == "RANGE":
        order = node.parent.args.get("order")
        has_offset = any(isinstance(node.args.get(end), exp.Literal) for end in ("start", "end"))
        if has_offset and not (order and len(order.expressions) == 1):
            raise InvalidQueryError(
                "A RANGE-based window with an offset must have exactly one ORDER BY key"
            )
    if isinstance(node, exp.Table):
        if node.db and _get_full_name(node) not in tables:
            raise LookupError(_get_full_name(node))
        if not node.db and node.name not in {cte.alias for cte in query.find_all(exp.CTE)}:
            raise InvalidQueryError(f'Table "{node.name}" must be qualified with a dataset')
    if isinstance(node, exp.Alias) and not re.fullmatch(r"(?a)[a-zA-Z_]\w{0,299}", node.alias):
        raise InvalidQueryError(f'Invalid field name "{node.alias}"')
    if isinstance(node, exp.Column) and not node.table:
        _check_name(node, query, tables)
    if isinstance(node, exp.Ordered) and isinstance(window := node.parent.parent, exp.Window):
        has_range_frame = not window.args.get("spec") and window.this.name.lower() in (
            "sum",
            "count",
            "avg",
        )
        if has_range_frame and bool(node.args.get("nulls_first")) == bool(node.args.get("desc")):
            raise InvalidQueryError("This order of nulls is not supported in RANGE clauses")


def _check_name(column, query, tables):
    """An unqualified name binds to a table before a column; to an alias only after GROUP BY."""
    name, select = column.name.lower(), column.parent_select
    sources = [s for s in query.find_all(exp.Table, exp.Subquery) if s.parent_select is select]
    if name in {source.alias_or_name.lower() for source in sources}:
        raise InvalidQueryError(f"{name} is a table here, and so a STRUCT")
    aliases = [a for a in query.find_all(exp.Alias) if a.alias.lower() == name]
    known_names = {*_DATE_PARTS, *(name.lower() for table in tables.values() for name in table)}
    select_aliases = [alias for alias in aliases if alias.parent is select]
    if column.find_ancestor(exp.Group, exp.Having, exp.Qualify, exp.Order) and select_aliases:
        call = column.find_ancestor(exp.Anonymous)
        if call and call.name.lower() == "sum" and "sum(" in select_aliases[0].sql().lower():
            raise InvalidQueryError("Aggregations of aggregations are not allowed")
    elif len(select_aliases) == len(aliases) and name not in known_names:
        raise InvalidQueryError(f"Unrecognized name: {name}")


def _get_full_name(table):
    return f"{table.catalog}.{table.db}.{table.name}"


class _Parser(BigQuery.Parser):
    FUNCTIONS = {}
    FUNCTION_PARSERS = {
        name: BigQuery.Parser.FUNCTION_PARSERS[name] for name in ("CAST", "SAFE_CAST", "EXTRACT")
    }

    def _parse_types(self, *arguments, **options):
        token_text = self._curr and self._curr.text.upper()
        if data_type := super()._parse_types(*arguments, **options):
            data_type.meta["source_name"] = token_text
        return data_type


def _generate_call(generator, node):
    name, arguments = node.name.lower(), [generator.sql(value) for value in node.expressions]
    if name in ("date_trunc", "timestamp_trunc", "date_diff"):
        part = _translate_date_part(node.expressions[-1].name)
        if name == "timestamp_trunc":
            arguments[0] = f"require_timestamp({arguments[0]})"
        return f"{name.replace('timestamp', 'date')}('{part}', {', '.join(arguments[-2::-1])})"
    if name in _FUNCTION_TEMPLATES:
        return _FUNCTION_TEMPLATES[name].format(*arguments)
    if name not in _IDENTICAL_FUNCTIONS:
        raise InvalidQueryError(f"Function not found: {node.name}")
    return f"{name}({', '.join(arguments)})"


def _translate_date_part(name):
    if name.lower() not in _DATE_PARTS:
        raise InvalidQueryError(f"The fake has no date part {name}")
    return _DATE_PARTS[name.lower()]


def _generate_extract(generator, node):
    value = generator.sql(node.expression)
    if node.name.upper() == "DAYOFWEEK":
        return f"(dayofweek({value}) + 1)"
    return f"date_part('{_translate_date_part(node.name)}', {value})"


def _generate_type(_, node):
    if (type_name := node.meta.get("source_name", node.this.name)) not in _TYPES:
        raise InvalidQueryError(f"Type not found: {type_name}")
    return _TYPES[type_name]


def _quote_string(text):
    return "'" + text.replace("'", "''") + "'"


def _generate_literal(_, node):
    if node.is_string:
        return _quote_string(unescape_string(node.name))
    return node.name if node.is_int else f"{node.name}::DOUBLE"


def _generate_array_element(generator, node):
    [index] = node.expressions
    if index.name.upper() != "SAFE_ORDINAL":
        raise InvalidQueryError("The fake reads arrays only by SAFE_ORDINAL")
    return f"{generator.sql(node.this)}[{generator.sql(index.expressions[0])}]"


def _generate_division(generator, node):
    return f"{generator.sql(node.left)} / divisor({generator.sql(node.right)})"


def _generate_table(generator, node):
    name = _get_full_name(node) if node.db else node.name
    return f'"{name}" AS {generator.sql(node, "alias") or node.name}'


class _Generator(DuckDB.Generator):
    TRANSFORMS = {
        exp.Anonymous: _generate_call,
        exp.Extract: _generate_extract,
        exp.DataType: _generate_type,
        exp.Literal: _generate_literal,
        exp.RawString: lambda _, node: _quote_string(node.name),
        exp.Bracket: _generate_array_element,
        exp.Table: _generate_table,
        exp.Div: _generate_division,
        exp.Like: lambda generator, node: f"{generator.like_sql(node)} ESCAPE '\\'",
        exp.CurrentDate: lambda *_: "current_date",
        exp.CurrentTimestamp: lambda *_: "current_timestamp",
    }
