"""Rejects expressions that depend on DuckDB's implicit casts, most of which BigQuery lacks."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import pyarrow as pa
from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from .functions import DATE_PARTS, TYPES
from .grammar_checks import UntranslatableError

_COLUMN_TYPES = {
    pa.string(): "STRING",
    pa.int64(): "INT64",
    pa.float64(): "FLOAT64",
    pa.bool_(): "BOOL",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME",
    pa.timestamp("us", "UTC"): "TIMESTAMP",
}
_STRING_LITERAL = "string literal"
_COERCIONS = {
    "INT64": ("FLOAT64",),
    "DATE": ("DATETIME",),
    _STRING_LITERAL: ("STRING", "DATE", "TIME", "DATETIME", "TIMESTAMP"),
}
# In addition, a type can be cast to itself, and to and from STRING.
_CASTS = {
    "INT64": ("FLOAT64", "BOOL"),
    "FLOAT64": ("INT64",),
    "BOOL": ("INT64",),
    "DATE": ("TIMESTAMP",),
    "DATETIME": ("DATE", "TIME", "TIMESTAMP"),
    "TIMESTAMP": ("DATE", "TIME"),
}

# By function name or sqlglot node key: overloads, each as argument types and then the result type.
# T is the common type of the arguments that it marks, and "..." repeats the preceding type.
_SIGNATURE_TABLE = {
    "add": "DATE INT64 DATE, INT64 DATE DATE",
    "sub": "DATE INT64 DATE",
    "add sub": "TIMESTAMP INTERVAL TIMESTAMP, DATETIME INTERVAL DATETIME",
    "add sub mul intdiv mod": "INT64 INT64 INT64",
    "add sub mul div pow": "FLOAT64 FLOAT64 FLOAT64",
    "neg abs sum": "INT64 INT64",
    "neg abs sum avg stddev_samp stddev_pop floor ceil round ln log10 sqrt exp": "FLOAT64 FLOAT64",
    "round": "FLOAT64 INT64 FLOAT64",
    "and or not bool_or bool_and": "BOOL ... BOOL",
    "count_if": "BOOL INT64",
    "eq neq gt gte lt lte nullsafeeq nullsafeneq is in between": "T ... BOOL",
    "min max any_value nullif ifnull coalesce least greatest": "T ... T",
    "lag lead": "T T, T INT64 T, T INT64 T T",
    "if": "BOOL T T, BOOL T T T",
    "count": "ANY INT64",
    "row_number rank dense_rank": "INT64",
    "dpipe safedpipe": "ANY ANY STRING",
    "lower upper trim replace regexp_replace string_agg": "STRING ... STRING",
    "like ilike starts_with contains regexp_matches": "STRING STRING BOOL",
    "length strpos": "STRING ... INT64",
    "substr substring": "STRING INT64 ... STRING",
    "split_part": "STRING STRING INT64 STRING",
    " ".join(DATE_PARTS.keys() - {"hour", "minute"}): "DATETIME INT64, TIMESTAMP INT64",
    "hour minute": "TIME INT64, TIMESTAMP INT64",
    "currentdate": "DATE",
    "currenttimestamp": "TIMESTAMP",
}
_SIGNATURES = {
    name: [
        overload.split()
        for names, overloads in _SIGNATURE_TABLE.items()
        if name in names.split()
        for overload in overloads.split(",")
    ]
    for name in " ".join(_SIGNATURE_TABLE).split()
}
_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "intdiv": "//",
    "mod": "%",
}
_INT64_MAX = 2**63 - 1
_TableFields = Mapping[str, Mapping[str, pa.DataType]]


def check_types(query: exp.Expression, tables: _TableFields) -> None:
    """`query` has qualified columns, and reads only `tables`."""
    scopes = traverse_scope(query)
    checker = _TypeChecker(scopes, tables)
    for scope in scopes:
        checker.infer_output_types(scope.expression)
    for node in query.find_all(exp.Where, exp.Having, exp.Qualify, exp.Join):
        condition = node.args.get("on") if isinstance(node, exp.Join) else node.this
        if condition and not _can_coerce(checker.infer_type(condition), "BOOL"):
            raise UntranslatableError("a condition that is not boolean")
    for node in query.find_all(exp.Group, exp.Ordered):
        for key in node.expressions or [node.this]:
            checker.infer_type(key)
    for window in query.find_all(exp.Window):
        if "FLOAT64" in map(checker.infer_type, window.args.get("partition_by") or []):
            raise UntranslatableError("PARTITION BY a FLOAT64")


class _TypeChecker:
    def __init__(self, scopes: list[Scope], tables: _TableFields) -> None:
        self._scopes = {id(scope.expression): scope for scope in scopes}
        self._field_types = {
            (table, name.lower()): _COLUMN_TYPES[dtype]
            for table, fields in tables.items()
            for name, dtype in fields.items()
        }
        self._output_types: dict[int, list[str]] = {}

    def infer_output_types(self, query: exp.Expression) -> list[str]:
        query = query.unnest()
        if id(query) not in self._output_types:
            if isinstance(query, exp.Union):
                sides = map(self.infer_output_types, (query.left, query.right))
                types = [_find_common_type(*pair) for pair in zip(*sides, strict=False)]
            else:
                types = [self.infer_type(projection) for projection in query.expressions]
            self._output_types[id(query)] = list(map(_resolve_literal, types))
        return self._output_types[id(query)]

    def infer_type(self, node: exp.Expression) -> str:
        match node:
            case exp.Literal(is_string=True):
                return _STRING_LITERAL
            case exp.Literal():
                if node.is_int and int(node.name) > _INT64_MAX:
                    raise UntranslatableError(f"{node.name} does not fit INT64")
                return "INT64" if node.is_int else "FLOAT64"
            case exp.Null() | exp.Star():
                return "NULL"
            case exp.Boolean() | exp.Exists():
                return "BOOL"
            case exp.Interval():
                return "INTERVAL"
            case exp.Column():
                return self._infer_column_type(node)
            case exp.Subquery() | exp.Subqueryable():
                return _resolve_null(self.infer_output_types(node)[0])
            case exp.Order(parent=exp.AggFunc(name="string_agg")) | exp.Window():
                return self.infer_type(node.this)
            case exp.Distinct():
                return self.infer_type(node.expressions[0])
            case exp.Cast():
                if node.to.this.name not in TYPES:
                    raise UntranslatableError(node.to.sql("duckdb"))
                return self._infer_cast_type(node.this, TYPES[node.to.this.name])
            case exp.Case():
                return self._infer_case_type(node)
            case exp.Alias() | exp.Paren():
                return self.infer_type(node.this)
            case exp.Extract():
                return self._infer_call_type(node.name.lower(), [node.expression])
            case exp.Anonymous() | exp.AggFunc():
                return self._infer_call_type(node.name.lower(), node.expressions)
        operands = [node.args.get(name) for name in node.arg_types]
        operands = [operand for operand in operands if isinstance(operand, exp.Expression)]
        return self._infer_call_type(node.key, operands + node.expressions)

    def _infer_column_type(self, column: exp.Column) -> str:
        query: Any = column.find_ancestor(exp.Subqueryable, exp.Subquery)
        if column.table:
            scope = self._scopes[id(query)]
            while column.table not in scope.sources:  # a correlated subquery
                scope = scope.parent
            source = scope.sources[column.table]
            if isinstance(source, exp.Table):
                return self._field_types[source.name.lower(), column.name.lower()]
            query = source.expression
        elif isinstance(query.parent, exp.Union) and query is query.parent.right:
            query = query.parent  # sqlglot attaches a union's ORDER BY to its last SELECT
        names = [name.lower() for name in query.unnest().named_selects]
        types = dict(zip(names, map(_resolve_null, self.infer_output_types(query)), strict=False))
        return types.get(column.name.lower(), "NULL")

    def _infer_cast_type(self, operand: exp.Expression, target: str) -> str:
        source = self.infer_type(operand)
        is_string = "STRING" in (source, target) or source == _STRING_LITERAL
        if not (is_string or source in ("NULL", target) or target in _CASTS.get(source, ())):
            raise UntranslatableError(f"a cast from {source} to {target}")
        return target

    def _infer_case_type(self, case: exp.Case) -> str:
        branches = case.args["ifs"]
        conditions = [case.this or exp.true(), *(branch.this for branch in branches)]
        self._infer_call_type("eq" if case.this else "and", conditions)
        results = [*(branch.args["true"] for branch in branches), case.args.get("default")]
        return self._infer_call_type("coalesce", list(filter(None, results)))

    def _infer_call_type(self, name: str, arguments: list[exp.Expression]) -> str:
        if name in ("date_part", "date_trunc", "date_diff") and arguments:
            part, values = arguments[0].name.lower(), arguments[1:]
            if name == "date_part":
                return self._infer_call_type(part, values)
            if name == "date_trunc" and part in ("hour", "minute"):
                return self._match_signature(name, [["TIMESTAMP", "TIMESTAMP"]], values)
            for value in values:
                self._infer_cast_type(value, "DATE")
            return "DATE" if name == "date_trunc" else "INT64"
        return self._match_signature(name, _SIGNATURES.get(name, []), arguments)

    def _match_signature(
        self, name: str, overloads: list[list[str]], arguments: list[exp.Expression]
    ) -> str:
        types = [self.infer_type(argument) for argument in arguments]
        for *parameters, result in overloads:
            if parameters[-1:] == ["..."]:
                parameters[-1:] = parameters[-2:-1] * (len(types) - len(parameters) + 1)
            if len(parameters) != len(types):
                continue
            pairs = list(zip(types, parameters, strict=True))
            if all(
                expected in ("T", "ANY") or _can_coerce(actual, expected)
                for actual, expected in pairs
            ):
                generic = [actual for actual, expected in pairs if expected == "T"]
                common_type = reduce(_find_common_type, generic, "NULL")
                return _resolve_null(_resolve_literal(common_type)) if result == "T" else result
        raise UntranslatableError(f"{_OPERATORS.get(name, name)} of {', '.join(types)}")


def _resolve_literal(type_name: str) -> str:
    """Only a literal itself is coerced to a date or time, and not a value computed from it."""
    return "STRING" if type_name == _STRING_LITERAL else type_name


def _resolve_null(type_name: str) -> str:
    """A value that is computed from the constant NULL alone is an INT64."""
    return "INT64" if type_name == "NULL" else type_name


def _can_coerce(source: str, target: str) -> bool:
    return source in ("NULL", target) or target in _COERCIONS.get(source, ())


def _find_common_type(left: str, right: str) -> str:
    if _can_coerce(left, right):
        return right
    if _can_coerce(right, left):
        return left
    raise UntranslatableError(f"{left} mixed with {right} without a cast")
