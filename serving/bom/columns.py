"""The roles of a bill's columns, by the headers of KiCad, Altium, EasyEDA, Digi-Key and JLCPCB."""

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum

from ...core.errors import SettingsError, suggest_name
from ...core.tabular.headers import normalize_header


class Role(StrEnum):
    ID = "id"
    SUPPLIER_ID = "supplier_id"  # of any distributor, so possibly not this catalogue's
    NUMBER = "number"
    UNSPECIFIED_NUMBER = "unspecified_number"  # a maker's, a distributor's or the customer's own
    MAKER = "maker"
    VALUE = "value"
    FOOTPRINT = "footprint"
    REFERENCE = "reference"
    QUANTITY = "quantity"
    DNP = "dnp"
    FITTED = "fitted"


def _combine_words(owners: str, nouns: str) -> list[str]:
    return [f"{owner} {noun}" for owner in owners.split("|") for noun in nouns.split("|")]


_MAKER_WORDS = "Manufacturer|Mfr|Mfg|Manf|Maker"
_NUMBER_WORDS = "Part Number|Part No|Part Num|Part|PN|Number|No"
# In order of precedence. A header may end in the number of a source, as in "Manufacturer 2".
# KiCad's "Id" is a line number, and its "Part" is the name of a symbol.
_HEADERS = {
    Role.ID: [
        *("componentId", "Part ID", "LCSC", "JLCPCB", "JLCPCB Part # (optional)"),
        *_combine_words("LCSC|JLCPCB|JLC", _NUMBER_WORDS),
    ],
    Role.SUPPLIER_ID: [
        *("SPN", "SKU", "Supplier and ref", "Digi-Key"),
        *_combine_words("Supplier|Vendor|Distributor|Digi-Key|DK|Mouser", _NUMBER_WORDS),
    ],
    Role.NUMBER: ["componentNumber", "MPN", *_combine_words(_MAKER_WORDS, _NUMBER_WORDS), "MP"],
    Role.UNSPECIFIED_NUMBER: ["Part Number", "Part No", "Part Num", "PN", "Requested Part Number"],
    Role.MAKER: [*_MAKER_WORDS.split("|"), *_combine_words(_MAKER_WORDS, "Name"), "MF", "Brand"],
    Role.VALUE: ["Value", "Val", "Comment", "Designation", "Name"],
    Role.FOOTPRINT: ["Footprint", "Package", "Package / Case", "Case", "Pattern", "style"],
    Role.REFERENCE: [
        *("Reference", "References", "Ref", "Refs", "RefDes", "Designator", "Designators"),
        *("Reference Designator", "Reference Designators", "Customer Reference"),
    ],
    Role.QUANTITY: ["Quantity", "Qty", "Qnty", "Quantity Per PCB", "Requested Quantity"],
    Role.DNP: ["DNP", "DNF", "DNI", "Do not populate", "Do not place", "Do not fit"],
    Role.FITTED: ["Fitted", "Populate", "Populated"],
}
_ROLES = {
    normalize_header(header): (role, precedence)
    for role, headers in _HEADERS.items()
    for precedence, header in enumerate(headers)
}
_NUMBERED_HEADER = re.compile(r"(.*?)(\d{0,2})")
_SELECTABLE_ROLES = ("id", "number", "maker", "value", "footprint", "reference", "dnp")

KNOWN_HEADERS = [header + source for header in _ROLES for source in ("", "1")]
IDENTIFYING_ROLES = (Role.ID, Role.SUPPLIER_ID, Role.NUMBER, Role.UNSPECIFIED_NUMBER, Role.VALUE)


class BillColumns:
    """The column indices of each role. `overrides` replace the known headers of their roles."""

    def __init__(self, headers: Sequence[str], overrides: Mapping[Role, str]) -> None:
        keys = list(map(normalize_header, headers))
        self._sources: dict[int, int] = {}
        columns = []
        for index, key in enumerate(keys):
            match = _NUMBERED_HEADER.fullmatch(key)
            assert match
            self._sources[index] = int(match[2] or 1)
            if match[1] in _ROLES:
                columns.append((self._sources[index], *_ROLES[match[1]], index))
        overridden_indices = {role: _find_header(name, headers) for role, name in overrides.items()}
        self.indices: dict[Role, list[int]] = {role: [] for role in Role}
        for _, role, _, index in sorted(columns):
            if index not in overridden_indices.values():
                self.indices[role].append(index)
        self.indices |= {role: [index] for role, index in overridden_indices.items()}

    def list_maker_indices(self, number_index: int) -> list[int]:
        """The maker columns of the same source as the part number column at `number_index`."""
        source = self._sources[number_index]
        return [index for index in self.indices[Role.MAKER] if self._sources[index] == source]


def parse_column_options(texts: Iterable[str]) -> dict[Role, str]:
    """Parse the values of `--column ROLE=HEADER`."""
    overrides = {}
    for text in texts:
        role, _, header = map(str.strip, text.partition("="))
        if role.lower() not in _SELECTABLE_ROLES or not header:
            raise SettingsError(
                f"--column takes ROLE=HEADER, not {text!r}. "
                f"The roles are {', '.join(_SELECTABLE_ROLES)}."
            )
        overrides[Role(role.lower())] = header
    return overrides


def _find_header(name: str, headers: Sequence[str]) -> int:
    for index, header in enumerate(headers):
        if normalize_header(header) == normalize_header(name):
            return index
    raise SettingsError(
        f"The bill has no column {name!r}; did you mean {suggest_name(name, headers or [''])!r}?"
    )
