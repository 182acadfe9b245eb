"""Name resolution: rewrites a query so that BigQuery binds each name as DuckDB does.

If a column, an alias and a table share a name, the column has the highest precedence in DuckDB and
the lowest in BigQuery. BigQuery also lacks GROUP BY ALL, and alias references in WHERE or in the
SELECT list that defines them.
"""

from collections.abc import Collection, Mapping

from sqlglot import exp
from sqlglot.errors import OptimizeError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.qualify_columns import Resolver
from sqlglot.optimizer.scope import Scope, traverse_scope
from sqlglot.schema import MappingSchema


class Aggregate(exp.AggFunc):
    """An aggregate function call over a group, as opposed to a window function call."""

    arg_types = {"this": True, "expressions": True}


def resolve_names(query: exp.Expression, tables: Mapping[str, Collection[str]]) -> None:
    """`tables` has the column names of each table."""
    schema = MappingSchema(
        {table: dict.fromkeys(map(str.lower, names), "TEXT") for table, names in tables.items()}
    )
    known_tables = {*schema.mapping, *(cte.alias.lower() for cte in query.find_all(exp.CTE))}
    for table in query.find_all(exp.Table):
        if table.name.lower() not in known_tables:
            raise OptimizeError(f"{table.name or table.this} is not a BigQuery table")
    for select in list(query.find_all(exp.Select)):
        select.set(
            "expressions",
            [_alias_projection(*projection) for projection in enumerate(select.expressions)],
        )
    # sqlglot attaches a union's ORDER BY to its last SELECT, so detach it during qualification.
    last_selects = [u.right for u in query.find_all(exp.Union) if isinstance(u.right, exp.Select)]
    orders = [
        (subtree, subtree.args.pop("order", None))
        for subtree in [*last_selects, *query.find_all(exp.Union)]
    ]

    _qualify_columns(query, schema, expand_aliases=False)
    for scope in traverse_scope(query):
        _prefer_columns(scope, Resolver(scope, schema))
    _qualify_columns(query, schema, expand_aliases=True)
    for select in list(query.find_all(exp.Select)):
        if select.args.get("group"):
            _group_by_position(select)
    _rename_sources(query)

    for subtree, order in orders:
        subtree.set("order", order)
    # Views and exports expose the case.
    original_names = {name.lower(): name for names in tables.values() for name in names}
    for name in query.find_all(exp.Identifier):
        name.set("this", original_names.get(name.name, name.name))


def _alias_projection(index: int, projection: exp.Expression) -> exp.Expression:
    """Add an alias and parentheses to `projection`.

    sqlglot would name a cast after its column, and expand `a + b AS c, c * 2` to `a + b * 2`.
    """
    if isinstance(projection, exp.Column | exp.Star):
        return projection
    name = projection.alias if isinstance(projection, exp.Alias) else f"_col_{index}"
    value = projection.unalias()
    if isinstance(value, exp.Binary | exp.Predicate | exp.Not):
        value = exp.Paren(this=value)
    return exp.Alias(this=value, alias=exp.to_identifier(name))


def _qualify_columns(query: exp.Expression, schema: MappingSchema, *, expand_aliases: bool) -> None:
    """Qualify each column with its table and, if `expand_aliases`, inline alias references."""
    qualify(
        query,
        dialect="duckdb",
        schema=schema,
        expand_alias_refs=expand_aliases,
        validate_qualify_columns=expand_aliases,
        quote_identifiers=False,
    )
    # `qualify` makes a union the parent of its first SELECT's projections; restore the parents.
    for node in list(query.find_all(exp.Union, exp.Select)):
        node.set("expressions", node.expressions if isinstance(node, exp.Select) else None)


def _prefer_columns(scope: Scope, resolver: Resolver) -> None:
    """Bind ambiguous names after GROUP BY to columns where valid. sqlglot prefers aliases."""
    select = scope.expression
    if not isinstance(select, exp.Select):
        return
    group = select.args.get("group")
    is_grouped = group or any(map(_has_aggregate, select.expressions))
    keys = {key.name for key in group.expressions if isinstance(key, exp.Column)} if group else ()
    for clause in _list_post_group_clauses(select):
        for column in clause.find_all(exp.Column):
            if column.table or column.parent_select is not select:
                continue
            is_sort_key = isinstance(column.parent, exp.Ordered) and column.parent.parent is clause
            if not is_sort_key and (
                not is_grouped or column.name in keys or _is_aggregated(column)
            ):
                column.set("table", resolver.get_table(column.name))


def _group_by_position(select: exp.Select) -> None:
    """Group by ordinals, because BigQuery does not match an expression to an equal group key."""
    values = [_unwrap_expression(projection) for projection in select.expressions]
    group = select.args["group"]
    if group.args.get("all"):
        keys = [value for value in values if value.find(exp.Column) and not _has_aggregate(value)]
        keys = [key for key in keys if not key.find(exp.Window)]
    else:
        keys = [_unwrap_expression(key) for key in group.expressions]
    positional_keys = [
        exp.Literal.number(values.index(key) + 1) if key in values else key for key in keys
    ]
    select.set("group", exp.Group(expressions=positional_keys) if positional_keys else None)

    computed_keys = [key.copy() for key in keys if not isinstance(key, exp.Column | exp.Literal)]
    selected_keys = [values[values.index(key)] for key in keys if key in values]
    for subtree in [*select.expressions, *_list_post_group_clauses(select)]:
        for node, *_ in list(subtree.walk(prune=lambda node, *_: node in computed_keys)):
            is_exempt = (
                any(node is key for key in selected_keys) or node.parent_select is not select
            )
            if node in computed_keys and not is_exempt and not _is_aggregated(node):
                node.replace(Aggregate(this="any_value", expressions=[node.copy()]))


def _rename_sources(query: exp.Expression) -> None:
    """Prefix table aliases, so that none collides with a column name or a column alias."""
    for table in query.find_all(exp.Table):
        table.set("alias", exp.TableAlias(this=exp.to_identifier(table.alias_or_name)))
    for node in list(query.find_all(exp.TableAlias, exp.Column)):
        key = "table" if isinstance(node, exp.Column) else "this"
        if node.text(key) and not isinstance(node.parent, exp.CTE):
            node.set(key, exp.to_identifier(f"from_{node.text(key)}"))


def _list_post_group_clauses(select: exp.Select) -> list[exp.Expression]:
    return [select.args[name] for name in ("having", "qualify", "order") if select.args.get(name)]


def _unwrap_expression(node: exp.Expression) -> exp.Expression:
    while isinstance(node, exp.Alias | exp.Paren):
        node = node.this
    return node


def _has_aggregate(node: exp.Expression) -> bool:
    return any(call.parent_select is node.parent_select for call in node.find_all(Aggregate))


def _is_aggregated(node: exp.Expression) -> bool:
    return isinstance(node.find_ancestor(Aggregate, exp.Select), Aggregate)
