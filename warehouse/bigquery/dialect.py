"""Translation of queries from DuckDB SQL to GoogleSQL.

By default sqlglot passes unknown constructs through, although many have different semantics in
BigQuery. This module translates only an allowlist of constructs and rejects all others.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
from sqlglot import TokenType, exp
from sqlglot.dialects import BigQuery, DuckDB
from sqlglot.errors import ErrorLevel, SqlglotError
from sqlglot.optimizer.scope import traverse_scope

from ...core.errors import SettingsError
from ..views import get_table_fields
from .functions import AGGREGATES, CONSTANT_ARGUMENT_FUNCTIONS, DATE_PARTS, FUNCTIONS, TYPES
from .grammar_checks import check_grammar
from .names import Aggregate, resolve_names
from .type_checks import check_types

_SUPPORTED_NODES = """
    Select Union Except Intersect With CTE Subquery From Join Table TableAlias Where Group Having
    Qualify Order Ordered Limit Offset Distinct Alias Column Identifier Star Window WindowSpec
    Filter Anonymous Literal Null Boolean Paren And Or Not EQ NEQ GT GTE LT LTE NullSafeEQ
    NullSafeNEQ Is In Between Like ILike Exists Add Sub Mul Div IntDiv Mod Neg DPipe SafeDPipe
    Case If Cast TryCast DataType Extract Var Interval CurrentDate CurrentTimestamp
""".split()
_UNSUPPORTED_JOINS = ("SEMI", "ANTI", "POSITIONAL")  # sqlglot may parse these as table aliases
_UNSUPPORTED_OPTIONS = {
    exp.Group: ("grouping_sets", "cube", "rollup"),
    exp.Join: ("method",),
    exp.With: ("recursive",),
    exp.Distinct: ("on",),
    exp.Star: ("replace",),
    exp.TableAlias: ("columns",),
    exp.Table: ("db",),
}


def translate_query(
    sql: str, columns: Mapping[str, pa.DataType], format_table_name: Callable[[str], str]
) -> str:
    """Translate `sql`, or raise SettingsError. `columns` is the schema of `events`."""
    try:
        query = _parse_query(sql)
        for node, *_ in query.walk():
            _require_supported_node(node)
        for call in list(query.find_all(exp.Anonymous)):
            _mark_aggregate(call)
        tables = get_table_fields(columns)
        resolve_names(query, tables)
        check_grammar(query)
        check_types(query, tables)
        for scope in traverse_scope(query):
            for source in scope.sources.values():
                if isinstance(source, exp.Table):
                    source.set("this", exp.Var(this=format_table_name(source.name)))
        return _Generator(unsupported_level=ErrorLevel.RAISE, comments=False).generate(query)
    except SqlglotError as error:
        raise _create_translation_error(str(error).splitlines()[0].rstrip(".")) from None


def quote_text(text: str, quote: str = "'") -> str:
    """Quote a string, or an identifier if `quote` is "`". sqlglot 16 escapes no backslashes."""
    escaped = re.sub(rf"[\\{quote}\x00-\x1f]", lambda match: f"\\x{ord(match[0]):02x}", text)
    return f"{quote}{escaped}{quote}"


def _create_translation_error(reason: str) -> SettingsError:
    return SettingsError(
        f"This query cannot be translated for BigQuery ({reason}); "
        "`partrec query --local` accepts any DuckDB SQL."
    )


def _create_unsupported_node_error(node: exp.Expression) -> SettingsError:
    return _create_translation_error(node.sql("duckdb").strip()[:80])


class _Parser(DuckDB.Parser):
    """Preserves function names and DuckDB's operator precedence."""

    FUNCTIONS: dict[str, Callable] = {}
    FUNCTION_PARSERS = {
        name: DuckDB.Parser.FUNCTION_PARSERS[name] for name in ("CAST", "TRY_CAST", "EXTRACT")
    }
    TERM = {TokenType.PLUS: exp.Add, TokenType.DASH: exp.Sub}
    FACTOR = {**DuckDB.Parser.FACTOR, TokenType.MOD: exp.Mod}

    def _parse_is(self, this: exp.Expression | None) -> exp.Expression | None:
        # sqlglot would parse the rest of the expression, even an alias, as the right operand.
        if self._match_text_seq("DISTINCT", "FROM"):
            return exp.NullSafeNEQ(this=this, expression=self._parse_bitwise())
        if self._match_text_seq("NOT", "DISTINCT", "FROM"):
            return exp.NullSafeEQ(this=this, expression=self._parse_bitwise())
        return super()._parse_is(this)


def _parse_query(sql: str) -> exp.Subqueryable:
    sql = re.sub(r"(?i)^\s*(?=FROM\b)", "SELECT * ", sql)
    statements = list(filter(None, _Parser().parse(DuckDB().tokenize(sql), sql)))
    if len(statements) != 1 or not isinstance(statements[0], exp.Subqueryable):
        raise _create_translation_error("it is not one SELECT")
    return statements[0]


def _require_supported_node(node: exp.Expression) -> None:
    if (
        type(node).__name__ not in _SUPPORTED_NODES
        or any(node.args.get(option) for option in _UNSUPPORTED_OPTIONS.get(type(node), ()))
        or (isinstance(node, exp.Join) and node.kind in _UNSUPPORTED_JOINS)
        or (isinstance(node, exp.TableAlias) and node.name.upper() in _UNSUPPORTED_JOINS)
    ):
        raise _create_unsupported_node_error(node)


def _mark_aggregate(call: exp.Anonymous) -> None:
    """Convert an aggregate call to `Aggregate`. FILTER, which BigQuery lacks, becomes an IF."""
    name = call.name.lower()
    if name == "count" and not call.expressions:
        call.set("expressions", [exp.Star()])
    if (name, len(call.expressions)) not in AGGREGATES:
        return
    if isinstance(filter_node := call.parent, exp.Filter):
        value = call.expressions[0]
        [value] = value.expressions if isinstance(value, exp.Distinct) else [value]
        argument = exp.Literal.number(1) if isinstance(value, exp.Star) else value.copy()
        value.replace(exp.If(this=filter_node.expression.this, true=argument))
        filter_node.replace(call)
    if not (isinstance(call.parent, exp.Window) and call.parent.this is call):
        call.replace(Aggregate(this=name, expressions=call.expressions))


def _generate_call(generator: Any, call: exp.Expression) -> str:
    signature = call.name.lower(), len(call.expressions)
    arguments = [generator.sql(argument) for argument in call.expressions]
    if signature in FUNCTIONS:
        return FUNCTIONS[signature].format(*arguments)
    if signature in CONSTANT_ARGUMENT_FUNCTIONS:
        argument_index, templates = CONSTANT_ARGUMENT_FUNCTIONS[signature]
        constant = call.expressions[argument_index]
        text = constant.name if isinstance(constant, exp.Literal) else arguments[argument_index]
        is_operand = isinstance(constant, exp.Literal | exp.Anonymous)
        for pattern, template in templates.items():
            if is_operand and re.fullmatch(pattern, text.lower()):
                return template.format(*arguments, keyword=constant.name.upper())
    raise _create_translation_error(f"this use of {call.name}")


def _generate_extract(generator: Any, node: exp.Extract) -> str:
    if (part := node.name.lower()) not in DATE_PARTS:
        raise _create_translation_error(f"extract({part})")
    return DATE_PARTS[part].format(generator.sql(node.expression))


def _generate_type(_: Any, node: exp.DataType) -> str:
    if node.this.name not in TYPES:
        raise _create_unsupported_node_error(node)
    return TYPES[node.this.name]


def _generate_interval(_: Any, node: exp.Interval) -> str:
    amount, unit = node.text("this"), node.text("unit").upper().removesuffix("S")
    if not (amount.isdecimal() and unit in ("SECOND", "MINUTE", "HOUR", "DAY")):
        raise _create_unsupported_node_error(node)
    return f"INTERVAL {int(amount)} {unit}"


def _generate_like(generator: Any, node: exp.Like | exp.ILike) -> str:
    if not node.expression.is_string:
        raise _create_translation_error("LIKE with a pattern that is not a constant")
    # A backslash is an escape character in BigQuery's patterns, but not in DuckDB's.
    text, pattern = generator.sql(node.this), quote_text(node.expression.name.replace("\\", "\\\\"))
    if isinstance(node, exp.ILike):
        return f"LOWER({text}) LIKE LOWER({pattern})"
    return f"{text} LIKE {pattern}"


def _generate_ordered(generator: Any, node: exp.Ordered) -> str:
    key, descending = generator.sql(node.this), bool(node.args.get("desc"))
    direction = " DESC" if descending else ""
    if bool(node.args.get("nulls_first")) != descending:  # BigQuery's default null order
        return key + direction
    # BigQuery may reject NULLS in these.
    if isinstance(node.parent and node.parent.parent, exp.Window | Aggregate):
        return f"({key}) IS NULL{direction}, {key}{direction}"
    return f"{key}{direction} NULLS {'FIRST' if descending else 'LAST'}"


def _create_binary_transform(template: str) -> Callable[[Any, exp.Binary], str]:
    return lambda generator, node: template.format(
        generator.sql(node.left), generator.sql(node.right)
    )


def _generate_identifier(_: Any, node: exp.Identifier) -> str:
    """Result columns are renamed from DuckDB's schema, so names need only be valid and unique."""
    return "`" + re.sub(r"^\d|\W", lambda c: f"_{ord(c[0]):x}_", node.name, flags=re.ASCII) + "`"


class _Generator(BigQuery.Generator):
    TRANSFORMS = {
        exp.Anonymous: _generate_call,
        Aggregate: _generate_call,
        exp.Extract: _generate_extract,
        exp.DataType: _generate_type,
        exp.Interval: _generate_interval,
        exp.Like: _generate_like,
        exp.ILike: _generate_like,
        exp.Ordered: _generate_ordered,
        exp.Identifier: _generate_identifier,
        exp.Literal: lambda _, node: quote_text(node.name) if node.is_string else node.name,
        # Dividing by zero gives null in DuckDB, and an error in BigQuery.
        exp.Div: _create_binary_transform("SAFE_DIVIDE({}, {})"),
        exp.IntDiv: _create_binary_transform("DIV({}, NULLIF({}, 0))"),
        exp.Mod: _create_binary_transform("MOD({}, NULLIF({}, 0))"),
    }
