"""Reads the package and the kind of part from a CAD footprint name, such as R_0402_1005Metric."""

import re
from functools import lru_cache
from typing import NamedTuple

from ..parameters.packages import parse_package

# By reference designator or IPC-7351 class: the unit of the part's value, and its kind.
DESIGNATORS = {
    **dict.fromkeys(["R", "RES", "RESISTOR"], ("Ω", "resistor")),
    **dict.fromkeys(["C", "CP", "CAP", "CAPACITOR"], ("F", "capacitor")),
    **dict.fromkeys(["L", "IND", "INDUCTOR"], ("H", "inductor")),
    **dict.fromkeys(["FB", "FERRITE"], ("Ω", "ferrite")),
    **dict.fromkeys(["Y", "XTAL", "CRYSTAL"], ("Hz", "crystal")),
    **dict.fromkeys(["OSC", "OSCILLATOR"], ("Hz", "oscillator")),
    **dict.fromkeys(["F", "FUSE"], ("A", "fuse")),
    **dict.fromkeys(["D", "DIO", "DIODE"], ("", "diode")),
    "LED": ("", "led"),
}

_LIBRARY = re.compile(r"^[A-Za-z][\w.-]*:(?=.)")
_DESIGNATOR = re.compile(r"[A-Za-z]+")
_DESIGNATOR_FIELD = re.compile(r"[A-Za-z]+(?:-SMD|-TH)?")
_IPC_CHIP = re.compile(r"(RES|CAP|IND|LED|DIO)C(\d{4})(?:X\d+)?[LMN]?", re.IGNORECASE)
# Pad sizes, pitches and assembly notes, which describe the board and not the part.
_LAND_PATTERN = re.compile(
    r"(?:pad|ep|[plwdh])?\d[\d.x]*mm|[lwpd]\d+\.\d+(?:-.*)?|\d{4,5}metric|hand-?solder\w*"
    r"|thermalvias|tabpin\d+|layout\w+|\d+p(?:in)?-[lwp]\d.*",
    re.IGNORECASE,
)


class Footprint(NamedTuple):
    package: str | None  # canonical
    designator: str | None  # a key of DESIGNATORS
    remainder: list[str]  # the other fields of the name, except for the land pattern's


@lru_cache(1024)  # a few footprints occur in most queries
def parse_footprint(text: str) -> Footprint | None:
    """None unless `text` is a package, or has a library, a land pattern or a designator."""
    name = _LIBRARY.sub("", text)
    if match := _IPC_CHIP.fullmatch(name):
        return Footprint(parse_package(f"{match[2]} metric"), match[1].upper(), [])
    fields = re.split("[_ ]", name)
    match = _DESIGNATOR.match(name)
    designator = match[0].upper() if match and match[0].upper() in DESIGNATORS else None
    if package := parse_package(name):
        # The D of D-PAK is no designator.
        has_designator = designator and (len(fields) > 1 or package.isdecimal())
        return Footprint(package, designator if has_designator else None, [])
    if not (designator and len(fields) > 1 and _DESIGNATOR_FIELD.fullmatch(fields[0])):
        designator = None
    fields = fields[1:] if designator else fields
    has_land_pattern = any(map(_LAND_PATTERN.fullmatch, fields)) and "_" in name
    if not (name != text or has_land_pattern or designator):
        return None
    packages = {field: parse_package(field) for field in fields}
    remainder = [x for x in fields if x and not packages[x] and not _LAND_PATTERN.fullmatch(x)]
    return Footprint(next(filter(None, packages.values()), None), designator, remainder)
