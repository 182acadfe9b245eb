import json

import pytest

from partrec.catalogue.filters import list_matching_rows
from partrec.catalogue.requirement_settings import FIELD_NAMES
from partrec.catalogue.requirements import RequirementMapping, write_requirement_mapping
from partrec.catalogue.served_catalogue import ServedCatalogue
from partrec.core.errors import SettingsError
from partrec.core.events import APPLICATION_FIELDS
from partrec.pipeline.config.settings import Settings, convert_settings
from tests.catalogue.stores import build_store

PARTS = [
    {
        "componentId": "a",
        "qualified": False,
        "level": "COTS",
        "krad": 10,
        "parameters": {"TID": "10 krad"},
    },
    {
        "componentId": "b",
        "qualified": True,
        "level": "ESCC",
        "krad": 100,
        "parameters": {"TID": "100 krad"},
    },
    {
        "componentId": "c",
        "qualified": True,
        "level": "QML-V",
        "krad": 1000,
        "parameters": {"TID": "1 Mrad"},
    },
    {"componentId": "d", "qualified": True},
]
MIN_DOSE = {"radiationMinimum": {"target": "TID", "operator": "at_least", "unit": "krad"}}
DOSE_RANGE = MIN_DOSE | {"radiationMaximum": MIN_DOSE["radiationMinimum"] | {"operator": "at_most"}}
QUALIFIED = {"quality": {"target": "qualified", "values": {"Space": True}}}


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    return ServedCatalogue.load(build_store(tmp_path_factory.mktemp("requirements"), PARTS))


@pytest.fixture
def create_mapping(catalogue, tmp_path):
    def create_mapping(fields):
        settings = convert_settings({"requirements": {"fields": fields}}, Settings)
        write_requirement_mapping(tmp_path, settings.requirements)
        return RequirementMapping(tmp_path, catalogue.columns, catalogue.parameters)

    return create_mapping


@pytest.mark.parametrize(
    ("fields", "application", "expected_conditions", "expected_ids"),
    [
        (MIN_DOSE, {"radiationMinimum": 100.0}, {"TID": {"min": "100 krad"}}, "bc"),
        (
            DOSE_RANGE | QUALIFIED,
            {"radiationMinimum": 5, "radiationMaximum": 100.5, "quality": "SPACE"},
            {"TID": {"min": "5 krad", "max": "100.5 krad"}, "qualified": True},
            "b",
        ),
        (
            {"radiationMinimum": {"target": "krad", "operator": "at_least"}},
            {"radiationMinimum": 300},
            {"krad": {"min": 300}},
            "c",
        ),
        (
            {"quality": {"target": "level", "values": {"Space": ["ESCC", "QML-V"]}}},
            {"quality": "space"},
            {"level": ["ESCC", "QML-V"]},
            "bc",
        ),
        ({"quality": {"target": "level"}}, {"quality": "ESCC"}, {"level": "ESCC"}, "b"),
        (
            {"typeOfSatellite": MIN_DOSE["radiationMinimum"] | {"values": {"Deep space": 300}}},
            {"typeOfSatellite": "deep space"},
            {"TID": {"min": "300 krad"}},
            "c",
        ),
    ],
)
def test_stated_values_become_conditions(
    catalogue, create_mapping, fields, application, expected_conditions, expected_ids
):
    mapping = create_mapping(fields)
    conditions, predicates = mapping.build_filter(json.dumps(application))
    assert conditions == expected_conditions and not mapping.list_problems()
    ids = catalogue.store.ids.strings.take(list_matching_rows(predicates))
    assert "".join(sorted(ids)) == expected_ids


def test_unmapped_zero_and_overridden_values_require_nothing(create_mapping):
    mapping = create_mapping(MIN_DOSE | QUALIFIED)
    assert mapping.build_filter('{"quality": "COTS", "radiationMinimum": 0}') == ({}, [])
    assert mapping.build_filter('{"radiationMinimum": 300}', ["tid"]) == ({}, [])


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"target": "TIDD", "operator": "at_least"}, "`TID`"),
        ({"target": "TID", "operator": "at_least", "unit": "V"}, "not one in V"),
        ({"target": "krad", "unit": "krad"}, "must be a number"),
        ({"target": "nasaGroup"}, "No part of the catalogue has a value"),
    ],
)
def test_a_rule_that_the_catalogue_rejects_is_reported_and_skipped(create_mapping, rule, expected):
    mapping = create_mapping({"radiationMinimum": rule} | QUALIFIED)
    [problem] = mapping.list_problems()
    assert "requirements.fields.radiationMinimum" in problem and expected in problem
    conditions, _ = mapping.build_filter('{"quality": "Space", "radiationMinimum": 300}')
    assert conditions == {"qualified": True}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"radiationMin": {"target": "TID"}}, "did you mean 'radiationMinimum'"),
        ({"quality": {"target": "TID"}} | MIN_DOSE, "several entries with the target 'TID'"),
        ({"quality": {"target": "TID", "operator": "min"}}, "requirements.fields.quality"),
    ],
)
def test_invalid_settings_are_named(create_mapping, fields, expected):
    with pytest.raises(SettingsError, match=expected):
        create_mapping(fields)


def test_every_application_field_can_be_mapped():
    assert tuple(f"application_{name}" for name in FIELD_NAMES) == APPLICATION_FIELDS
