"""Substitution rules: the built-in file, merged with a user's. See docs/alternatives.md."""

import tomllib
from collections.abc import Collection, Iterable
from functools import lru_cache
from importlib.resources import files
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Meta, Struct

from ...core import storage
from ...core.byte_order_mark import strip_bom
from ...core.digest import compute_digest
from ...core.errors import SettingsError, suggest_name
from .patterns import match_patterns

T = TypeVar("T")
Comparison = Literal["equal", "at_least", "at_most", "covers"]
# Who must state a parameter for a grade above `similar`:
#   required: both parts.
#   expected: both parts; or neither, if most parts of their kind omit it.
#   optional: the alternative, if the original does.
#   minor: as optional, and a difference in it counts least in the order of `similar` parts.
Presence = Literal["required", "expected", "optional", "minor"]
_Texts = list[Annotated[str, Meta(pattern=r"\S")]]
_BUILT_IN_FILE = "The built-in rules file"
_MAX_BASE_DEPTH = 10  # rules are resolved and applied recursively


class Constraint(Struct, frozen=True):
    comparison: Comparison
    presence: Presence = "required"


class Rule(Struct):
    """A kind of part. A rule with a `base` is a subkind, and inherits its constraints."""

    base: str
    match: list[str]
    exclude: list[str]
    implied_by: list[dict[str, str | bool]]
    aliases: dict[str, list[str]]
    constraints: dict[str, Constraint]  # by parameter name
    is_built_in: bool  # `patterns.excluded_kinds` does not restrict a user's own rules
    ignored: list[str] = []
    user_parameters: list[str] = []  # those that the user's table of this rule compares


class RuleSet(Struct):
    rules: dict[str, Rule]  # in order of precedence
    patterns: dict[str, list[str]]
    aliases: dict[str, list[str]]
    synonyms: dict[str, list[str]]
    category_labels: dict[str, list[str]]
    conditions: dict[str, Literal["at_least", "at_most"]]

    @property
    def fingerprint(self) -> str:
        return compute_digest(self)

    def find_root(self, name: str) -> str:
        """The most general rule that `name` is based on, or else `name`."""
        return self.find_root(base) if (base := self.rules[name].base) else name


class _RuleTable(Struct):
    """One `[rules.NAME]` table, as written."""

    base: str = ""
    match: _Texts = []
    exclude: _Texts = []
    implied_by: list[Annotated[dict[str, str | bool], Meta(min_length=1)]] = []
    equal: _Texts = []
    at_least: _Texts = []
    at_most: _Texts = []
    covers: _Texts = []
    required: _Texts = []
    expected: _Texts = []
    optional: _Texts = []
    minor: _Texts = []
    ignore: _Texts = []
    aliases: dict[str, _Texts] = {}
    replace: bool = False


# The type of each value in each top-level table.
_VALUE_TYPES: dict[str, Any] = {
    "rules": dict[str, Any],
    "patterns": _Texts,
    "aliases": _Texts,
    "synonyms": _Texts,
    "category_labels": _Texts,
    "conditions": Literal["at_least", "at_most"],
}
_PATTERN_KEYS = (
    "excluded_kinds",
    "generic_families",
    "broad_families",
    "radiation_names",
    "ignored_parameters",
)
_Definitions = dict[str, list[tuple[str, _RuleTable]]]  # by rule name: (location, table)


def read_rules(uri: str = "") -> RuleSet:
    """The built-in rules, extended by the file at `uri`, if any. Raises SettingsError."""
    contents = [(_BUILT_IN_FILE, (files(__package__) / "rules.toml").read_bytes())]
    if uri:
        if not storage.is_file(uri):
            raise SettingsError(f"There is no file {uri}; correct alternatives.rules.")
        contents.append((uri, storage.read_bytes(uri)))
    rule_set = RuleSet({}, {}, {}, {}, {}, {})
    definitions: _Definitions = {}
    for file_name, content in contents:
        tables = _parse_file(file_name, content)
        for key in ("patterns", "aliases", "synonyms", "category_labels"):
            setattr(rule_set, key, _merge_lists(getattr(rule_set, key), tables[key]))
        rule_set.conditions |= tables["conditions"]
        new_definitions: _Definitions = {}
        for name, definition in tables["rules"].items():
            target = definitions if name in definitions else new_definitions
            target.setdefault(name, []).append(definition)
        # A user's new rules take precedence over the built-in ones.
        definitions = new_definitions | definitions
    rule_set.rules = {name: _resolve_rule(name, definitions, {}) for name in definitions}
    return rule_set


@lru_cache(2)  # so that the built-in file is validated once
def _parse_file(file_name: str, content: bytes) -> dict[str, dict[str, Any]]:
    try:
        document = tomllib.loads(strip_bom(content).decode())
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{file_name} is not valid UTF-8 TOML: {error}.") from None
    _check_names(file_name, "table", document, _VALUE_TYPES)
    tables = {}
    for key, value_type in _VALUE_TYPES.items():
        table = _convert_value(f"{file_name}: {key}", document.get(key, {}), dict[str, Any])
        tables[key] = {
            name: _convert_value(f"{file_name}: {key}.{name}", value, value_type)
            for name, value in table.items()
        }
    _check_names(f"{file_name}: patterns", "key", tables["patterns"], _PATTERN_KEYS)
    for key, patterns in tables["patterns"].items():
        _check_patterns(f"{file_name}: patterns.{key}", patterns)
    if "" in tables["rules"]:  # as a `base`, it means that there is none
        raise SettingsError(f'{file_name}: rules."" has an empty name; name the kind of part.')
    for name, fields in tables["rules"].items():
        location = f"{file_name}: rules.{name}"
        tables["rules"][name] = location, _parse_rule(location, fields)
    return tables


def _parse_rule(location: str, fields: dict[str, Any]) -> _RuleTable:
    field_types = _RuleTable.__annotations__
    _check_names(location, "key", fields, field_types)
    for key, value in fields.items():
        _convert_value(f"{location}.{key}", value, field_types[key])
    table = _RuleTable(**fields)
    _check_patterns(f"{location}.match", table.match)
    _check_patterns(f"{location}.exclude", table.exclude)
    for signature in table.implied_by:
        patterns = [value for value in signature.values() if isinstance(value, str)]
        _check_patterns(f"{location}.implied_by", patterns)
    for keys in ((*get_args(Comparison), "ignore"), get_args(Presence)):
        keys_by_name: dict[str, str] = {}
        for key in keys:
            for name in getattr(table, key):
                if keys_by_name.setdefault(name, key) != key:
                    raise SettingsError(
                        f"{location}.{key} names `{name}`, which is also in `{keys_by_name[name]}`;"
                        " remove one."
                    )
    return table


def _resolve_rule(name: str, definitions: _Definitions, descendants: dict[str, str]) -> Rule:
    """Apply the tables of the rule `name`, in order, to the constraints of its base.

    `descendants` are the locations of the rules that are waiting for this one, by name.
    """
    rule = Rule("", [], [], [], {}, {}, _is_built_in(definitions[name][0][0]))
    for location, table in definitions[name]:
        if table.base:
            _check_names(f"{location}.base", "rule", [table.base], definitions)
            chain = descendants | {name: location}
            location = min(reversed(chain.values()), key=_is_built_in)
            if table.base in chain:
                raise SettingsError(f"{location}.base makes the rule its own base; remove it.")
            if len(chain) > _MAX_BASE_DEPTH:
                raise SettingsError(
                    f"{location}.base is in a chain of over {_MAX_BASE_DEPTH} bases; shorten it."
                )
            base = _resolve_rule(table.base, definitions, chain)
            rule.base, rule.aliases, rule.constraints = table.base, base.aliases, base.constraints
            rule.ignored = base.ignored
    for location, table in definitions[name]:
        rule.match += table.match
        rule.exclude += table.exclude
        rule.implied_by += table.implied_by
        rule.ignored += table.ignore
        if table.replace:
            rule.ignored += rule.constraints
            rule.constraints.clear()
        # A built-in subkind may mention a parameter that the user has dropped from its base.
        if not _is_built_in(location):
            _check_parameter_names(location, table, rule.constraints)
            rule.user_parameters += _list_compared_names(table)
        _apply_constraints(table, rule.constraints)
        rule.aliases = _merge_lists(rule.aliases, table.aliases)
    if not (rule.match or rule.implied_by):
        raise SettingsError(
            f"{location}.match is missing, so the rule applies to no part; add it, or use the name "
            f"of a built-in rule, such as `{suggest_name(name, definitions.keys() - {name})}`."
        )
    if not rule.constraints:
        raise SettingsError(
            f"{location} compares no parameter; add `equal`, `at_least`, `at_most` or `covers`."
        )
    return rule


def _is_built_in(location: str) -> bool:
    return location.startswith(_BUILT_IN_FILE)


def _list_compared_names(table: _RuleTable) -> list[str]:
    return [name for key in get_args(Comparison) for name in getattr(table, key)]


def _check_parameter_names(location: str, table: _RuleTable, inherited: Iterable[str]) -> None:
    names = dict.fromkeys([*inherited, *_list_compared_names(table)])
    for key in ("ignore", "aliases", *get_args(Presence)):
        _check_names(f"{location}.{key}", "parameter", getattr(table, key), names)


def _apply_constraints(table: _RuleTable, constraints: dict[str, Constraint]) -> None:
    for name in table.ignore:
        constraints.pop(name, None)
    for comparison in get_args(Comparison):
        for name in getattr(table, comparison):
            presence = constraints[name].presence if name in constraints else "required"
            constraints[name] = Constraint(comparison, presence)
    for presence in get_args(Presence):
        for name in constraints.keys() & getattr(table, presence):
            constraints[name] = Constraint(constraints[name].comparison, presence)


def _merge_lists(
    earlier: dict[str, list[str]], later: dict[str, list[str]]
) -> dict[str, list[str]]:
    return earlier | {key: values + earlier.get(key, []) for key, values in later.items()}


def _convert_value(location: str, value: Any, value_type: type[T]) -> T:
    try:
        return msgspec.convert(value, value_type)
    except msgspec.ValidationError as error:
        raise SettingsError(f"{location} is invalid: {error}.") from None


def _check_names(location: str, noun: str, names: Iterable[str], choices: Collection[str]) -> None:
    for name in names:
        if name not in choices:
            hint = f"; did you mean `{suggest_name(name, choices)}`?" if choices else "."
            raise SettingsError(f"{location} has the unknown {noun} `{name}`{hint}")


def _check_patterns(location: str, patterns: list[str]) -> None:
    try:
        for pattern in patterns:  # alone, because `a)(b` is valid within a group
            pc.match_substring_regex([""], pattern)
        match_patterns([""], patterns)
    except pa.ArrowInvalid as error:
        raise SettingsError(f"{location} is invalid: {error}.") from None
