"""Turns the `application` fields that a user stated into filter conditions.

The mapping is stored with a catalogue version, and the stated values with a model, so a change to
the mapping needs no training.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ..core import storage
from ..core.events import EVENT_FIELDS
from .column_index import ColumnIndex
from .field_index import MISSING_CODE
from .fields import find_field
from .filters import Predicate, parse_filter
from .parameters.index import ParameterIndex
from .parameters.values import normalize_label
from .request_values import RequestError
from .requirement_settings import RequirementRule, RequirementSettings

REQUIREMENTS_DIRECTORY = "requirements"  # within a catalogue version
_MAPPING_FILE = "mapping.json"
_BOUND_KEYS = {"at_least": "min", "at_most": "max"}
_CACHE_SIZE = 256  # distinct `application` objects

ConditionParser = Callable[[str, Any], list[Predicate]]  # takes a target and its condition


class _Requirement(NamedTuple):
    target: str
    normalized_target: str
    condition: Any
    predicates: list[Predicate]


def write_requirement_mapping(directory: Path, settings: RequirementSettings) -> None:
    """`directory` is a catalogue version."""
    settings.validate_fields()
    storage.write_json(str(directory / REQUIREMENTS_DIRECTORY / _MAPPING_FILE), settings)


class RequirementMapping:
    def __init__(
        self, directory: Path, columns: Mapping[str, ColumnIndex], parameters: ParameterIndex | None
    ) -> None:
        """`columns` and `parameters` are those of the catalogue version in `directory`."""
        path = directory / REQUIREMENTS_DIRECTORY / _MAPPING_FILE
        self._rules = (
            storage.read_json(str(path), RequirementSettings).fields if path.exists() else {}
        )
        self._parse = partial(_parse_condition, columns, parameters)
        self._get_requirements = lru_cache(_CACHE_SIZE)(
            partial(_list_requirements, self._rules, self._parse)
        )

    def build_filter(
        self, application: str, overridden_names: Iterable[str] = ()
    ) -> tuple[dict[str, Any], list[Predicate]]:
        """Return the `filter` conditions for the JSON object `application`, and their predicates.

        Conditions on `overridden_names` are omitted, and so are those that the catalogue rejects.
        """
        conditions: dict[str, Any] = {}
        predicates: list[Predicate] = []
        if not self._rules:
            return conditions, predicates
        overridden = set(map(normalize_label, overridden_names))
        for target, normalized_target, condition, parsed in self._get_requirements(application):
            if normalized_target not in overridden:
                is_bound = isinstance(condition, dict)
                conditions[target] = (
                    conditions.get(target, {}) | condition if is_bound else condition
                )
                predicates += parsed
        return conditions, predicates

    def list_problems(self) -> list[str]:
        """One message for each rule that the catalogue rejects."""
        problems = []
        for name, rule in self._rules.items():
            try:
                for value in _list_example_values(name, rule):
                    self._parse(rule.target, _build_condition(rule, value))
            except RequestError as error:
                problems.append(f"requirements.fields.{name} cannot be applied. {error}")
        return problems


def _parse_condition(
    columns: Mapping[str, ColumnIndex],
    parameters: ParameterIndex | None,
    target: str,
    condition: Any,
) -> list[Predicate]:
    """A target that is empty, or that only withdrawn parts have, would empty every response."""
    offsets = find_field("filter", target, columns, parameters).offsets
    if offsets[-1] == offsets[MISSING_CODE + 1]:
        raise RequestError(f"No part of the catalogue has a value for `{target}`.")
    return parse_filter({target: condition}, columns, parameters)


def _list_requirements(
    rules: Mapping[str, RequirementRule], parse: ConditionParser, application: str
) -> list[_Requirement]:
    requirements = []
    for name, value in msgspec.json.decode(application).items():
        if (rule := rules.get(name)) is None:
            continue
        if (condition := _build_condition(rule, value)) is not None:
            with suppress(RequestError):  # `list_problems` reports it
                predicates = parse(rule.target, condition)
                requirements.append(
                    _Requirement(rule.target, normalize_label(rule.target), condition, predicates)
                )
    return requirements


def _build_condition(rule: RequirementRule, stated_value: str | float) -> Any:
    """None if `stated_value` requires nothing."""
    value: Any = stated_value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if rule.values:
        values = {normalize_label(text): mapped for text, mapped in rule.values.items()}
        value = values.get(normalize_label(str(value)))
    elif rule.operator != "equal" and value == 0:  # how forms commonly log an empty number
        return None
    if value is None:
        return None
    condition = (
        [_add_unit(term, rule.unit) for term in value]
        if isinstance(value, tuple)
        else _add_unit(value, rule.unit)
    )
    return condition if rule.operator == "equal" else {_BOUND_KEYS[rule.operator]: condition}


def _add_unit(value: object, unit: str) -> object:
    return f"{value} {unit}" if unit and type(value) in (int, float) else value


def _list_example_values(name: str, rule: RequirementRule) -> Iterator[str | float]:
    """Stated values whose conditions cover every way in which `rule` can be invalid."""
    if rule.values:
        yield from rule.values
    else:
        yield "Space" if EVENT_FIELDS[f"application_{name}"] == "string" else 1.0
