"""Rejects clauses that DuckDB accepts and whose literal translation BigQuery does not."""

from sqlglot import exp
from sqlglot.errors import SqlglotError

_ORDERED_FUNCTIONS = ("rank", "dense_rank", "lag", "lead")


class UntranslatableError(SqlglotError):
    """A query has no GoogleSQL equivalent. The message names the unsupported construct."""


def check_grammar(query: exp.Subqueryable) -> None:
    """`query` has resolved names, so that `*` and aliases are expanded."""
    names = [name.lower() for name in query.named_selects]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise UntranslatableError(f"two result columns named {duplicates[0]}")
    for node, *_ in query.walk():
        match node:
            case exp.Select():
                _check_select(node)
            case exp.Union():
                _check_set_operation(node)
            case exp.Window():
                _check_window(node)
            case exp.Limit() | exp.Offset():
                _check_limit(node)
            case exp.Ordered(this=exp.Literal() | exp.Null() | exp.Boolean()):
                if not node.this.is_int:
                    raise UntranslatableError("ORDER BY a constant")
            case exp.Binary() | exp.Unary() | exp.Predicate():
                _check_operands(node)


def _check_operands(operator: exp.Expression) -> None:
    operands = [operator.this, operator.args.get("expression")]
    has_comparison = any(isinstance(operand, exp.Predicate | exp.Not) for operand in operands)
    if has_comparison and isinstance(operator, exp.Predicate):
        raise UntranslatableError("chained comparisons without parentheses")
    has_null = any(operand and isinstance(operand.unnest(), exp.Null) for operand in operands)
    if has_null and not isinstance(operator, exp.Is | exp.NullSafeEQ | exp.NullSafeNEQ | exp.Paren):
        raise UntranslatableError("the constant NULL as an operand")


def _check_select(select: exp.Select) -> None:
    if not select.args.get("from"):
        for node in select.find_all(exp.Where, exp.Group, exp.Having, exp.AggFunc, exp.Window):
            if node.parent_select is select:
                raise UntranslatableError("a filter, aggregate or window without FROM")
        if select.args.get("order") and not isinstance(select.parent, exp.Union):
            raise UntranslatableError("ORDER BY without FROM")
    if select.args.get("distinct") and (order := select.args.get("order")):
        projections = [projection.unalias() for projection in select.expressions]
        for column in order.find_all(exp.Column):
            if column.table and column not in projections:
                raise UntranslatableError(f"SELECT DISTINCT ordered by {column.name}")


def _check_set_operation(operation: exp.Union) -> None:
    for operand in (operation.left, operation.right):
        if isinstance(operand, exp.Union) and (
            operand.key != operation.key or operand.args["distinct"] != operation.args["distinct"]
        ):
            raise UntranslatableError("different set operations without parentheses")


def _check_limit(node: exp.Limit | exp.Offset) -> None:
    if not node.expression.is_int:
        raise UntranslatableError(f"{node.key.upper()} that is not an integer constant")
    if isinstance(node, exp.Offset) and node.parent and not node.parent.args.get("limit"):
        raise UntranslatableError("OFFSET without LIMIT")


def _check_window(window: exp.Window) -> None:
    if frame := window.args.get("spec"):
        # A RANGE frame allows one sort key, and emulating DuckDB's null order needs two.
        if frame.text("kind").upper() != "ROWS":
            raise UntranslatableError("a RANGE frame")
        bounds = (frame.args.get("start"), frame.args.get("end"))
        if any(isinstance(bound, exp.Expression) and not bound.is_int for bound in bounds):
            raise UntranslatableError("a frame bound that is not an integer constant")
    if isinstance(call := window.this, exp.Identifier):  # a definition in a WINDOW clause
        return
    name, arguments = call.name.lower(), call.expressions
    is_ordered = _has_window_clause(window, "order")
    has_frame = _has_window_clause(window, "spec")
    if name in (*_ORDERED_FUNCTIONS, "row_number") and has_frame:
        raise UntranslatableError(f"{name} with a frame")
    if name in _ORDERED_FUNCTIONS and not is_ordered:
        raise UntranslatableError(f"{name} without ORDER BY")
    if arguments and isinstance(arguments[0], exp.Distinct) and (is_ordered or has_frame):
        raise UntranslatableError("DISTINCT in a window with ORDER BY or a frame")
    if name in ("lag", "lead") and arguments[1:]:
        offset, *defaults = arguments[1:]
        if not offset.is_int or any(default.find(exp.Column) for default in defaults):
            raise UntranslatableError(f"{name} with an offset or default that is not a constant")


def _has_window_clause(window: exp.Window, clause: str) -> bool:
    """Whether `window` has `clause` itself, or from the named window that it extends."""
    select = window.parent_select
    definitions = (select and select.args.get("windows")) or []
    return bool(window.args.get(clause)) or any(
        _has_window_clause(definition, clause)
        for definition in definitions
        if definition is not window and definition.name.lower() == window.alias.lower()
    )
