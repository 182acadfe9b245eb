"""Catalogues for the site's tests: a synthetic one with a model, and a few known parts."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from partrec.catalogue.index_segments import IndexOptions
from partrec.catalogue.requirement_settings import RequirementRule, RequirementSettings
from partrec.core.signals import REQUIREMENT_SCHEMA, Signals
from partrec.recommender.bundle.registry import Registry
from partrec.samples.parts import PartGenerator
from tests.catalogue.stores import build_store
from tests.recommender.synthetic_catalogue import USERS, SyntheticCatalogue

PART_COUNT = 1000
MISSION_USER = USERS[1]  # requires a radiationTolerance of at least 100
MARKUP = '</script><img src=x onerror="window.hacked=1">\'$(id)&lt;#&=+%'


def build_synthetic_registry(directory):
    """Return the URI of a registry that has a model, parameters and a requirement mapping."""
    registry = Registry(str(directory / "registry"))
    row = {"visitor_index": 1, "split_index": 0, "application": '{"radiationMinimum": 100}'}
    requirements = pa.Table.from_pylist([row], REQUIREMENT_SCHEMA)
    signals = replace(Signals.create_empty(), requirements=requirements)
    synthetic = replace(SyntheticCatalogue.generate(PART_COUNT, visitor_count=100), signals=signals)
    registry.push(synthetic.build_bundle(directory))
    parts = PartGenerator(PART_COUNT, 0).build_catalogue(np.arange(PART_COUNT)).to_pylist()
    rules = {"radiationMinimum": RequirementRule(target="radiationTolerance", operator="at_least")}
    options = IndexOptions(requirements=RequirementSettings(fields=rules))
    registry.push_catalogue(str(build_store(directory / "catalogue", parts, options=options)), "")
    return registry.uri


def create_capacitor(part_id, capacitance="100nF", voltage="25V", maker="Murata", **columns):
    return {
        "componentId": part_id,
        "componentNumber": f"CAP-{part_id}",
        "maker": maker,
        "family": "Ceramic capacitor",
        "familyPath": "Passives/Capacitors",
        "style": "0603",
        "parameters": {
            "Capacitance": capacitance,
            "Voltage Rating": voltage,
            "Tolerance": "±10%",
            "Temperature Coefficient": "X7R",
        },
        **columns,
    }


def create_known_parts():
    """Of the alternatives to WITHDRAWN_PART, "same" is equivalent and "better" is an upgrade."""
    markup_columns = ["componentId", "componentNumber", "maker", "family", "familyPath"]
    return [
        create_capacitor("same", "0.1uF", unitsInStock=5),
        create_capacitor("better", voltage="50V", maker="Texas Instruments", unitsInStock=1200),
        create_capacitor("worse", voltage="16V", maker="Vishay", unitsInStock=0),
        create_capacitor("larger", "1uF", "1kV", maker="Vishay", unitsInStock=30),
        {
            **dict.fromkeys([*markup_columns, "style", "description"], MARKUP),
            "parameters": {MARKUP: MARKUP, "__proto__": "constructor"},
        },
        {"componentId": "bare"},
    ]


WITHDRAWN_PART = create_capacitor("obsolete", unitsInStock=0)
