"""A few real parts with known relations, served without a model."""

from partrec.recommender.bundle.registry import Registry
from tests.catalogue.stores import build_store
from tests.workspaces import Workspace


def create_part(component_id, number, maker, family, style, parameters=None, stock=0):
    return {
        "componentId": component_id,
        "componentNumber": number,
        "maker": maker,
        "family": family,
        "style": style,
        "parameters": parameters,
        "stock": stock,
    }


def create_capacitor(component_id, number, maker, capacitance, voltage, stock=0):
    parameters = {
        "Capacitance": capacitance,
        "Voltage Rating": voltage,
        "Tolerance": "±10%",
        "Temperature Coefficient": "X7R",
    }
    family = "Ceramic Capacitors"
    return create_part(component_id, number, maker, family, "0603", parameters, stock)


PARTS = [
    create_capacitor("C1", "CC0603KRX7R8BB104", "YAGEO", "100nF", "25V", stock=10),
    create_capacitor(
        "C2", "CL10B104KA8NNNC", "Samsung Electro-Mechanics", "100nF", "25V", stock=30
    ),
    create_capacitor("C3", "CC0603KRX7R9BB104", "YAGEO", "100nF", "50V", stock=20),
    create_capacitor("C4", "CC0603KRX7R7BB105", "YAGEO", "1uF", "16V"),
    create_part(
        "R1",
        "RC0603FR-0710KL",
        "YAGEO",
        "Chip Resistors",
        "0603",
        {"Resistance": "10kΩ", "Tolerance": "±1%"},
    ),
    create_part("U1", "LM358DR", "Texas Instruments", "Operational Amplifiers", "SOIC-8"),
    create_part("U2", "LM358DR", "onsemi", "Operational Amplifiers", "SOIC-8"),
    create_part("U3", "STM32F072CBT6", "STMicroelectronics", "Microcontrollers", "LQFP-48"),
    create_part("U4", "TL074", None, "Operational Amplifiers", None),
    create_part("U5", "TL074CDR", "Texas Instruments", "Operational Amplifiers", "SOIC-14"),
    create_part("U6", "STM32F072CBT6TR", "STMicroelectronics", "Microcontrollers", "LQFP-48"),
    create_part("D1", "SMAJ5.0A", "=Littelfuse[bold]\x1b", "TVS Diodes", "SMA"),
    create_part("0805", "171826-4", "TE Connectivity", "Headers", None),
]
WITHDRAWN = [create_capacitor("C9", "GRM188R71E104KA01D", "Murata Electronics", "0.1uF", "25V")]


def create_catalogue_workspace(directory):
    site = Workspace(directory / "site")
    store_directory = build_store(directory / "catalogue", PARTS, WITHDRAWN)
    Registry(site.settings.paths.registry).push_catalogue(str(store_directory), signature="small")
    return site
