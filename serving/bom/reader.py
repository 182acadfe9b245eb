"""Reads a bill of materials: all of its cells, and what each line states about its part."""

import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ...catalogue.parameters.packages import parse_package
from ...catalogue.parameters.values import is_placeholder
from ...catalogue.search.footprints import Footprint, parse_footprint
from ...core import uris
from ...core.errors import DataError
from ...core.report import format_list
from ...core.tabular.readers import open_table_reader
from ...core.tabular.table_files import UTF8, TextEncoding
from .columns import IDENTIFYING_ROLES, KNOWN_HEADERS, BillColumns, Role

MAX_ROW_COUNT = 50_000
MAX_COLUMN_COUNT = 500
_MAX_FIELD_LENGTH = 200  # of the text that is matched; the cell itself is kept whole
_NOT_FITTED = re.compile(r"(?<![a-z0-9])(?:dn[pfi]|(?:do )?not (?:populate|fit|place)\w*)\b", re.I)
_NEGATIVE_FLAGS = frozenset({"0", "n", "no", "false", "not fitted", "dnp", "dnf"})
_CAPTION = re.compile(r".*:|(?:grand |sub-?)?totals?", re.I)
_INVISIBLE = re.compile(r"[\x00-\x08\u00ad\u200b-\u200f\u2060\ufeff]")  # as pasted from web pages
_REFERENCE_PREFIX = re.compile(r"([A-Za-z]+)[\d?]")


@dataclass(frozen=True)
class StatedPart:
    """What identifies a line's part. Each tuple is in order of precedence."""

    ids: tuple[str, ...] = ()
    numbers: tuple[tuple[str, str], ...] = ()  # a maker's part number, and the maker or ""
    unspecified_numbers: tuple[tuple[str, str], ...] = ()  # likewise, but maybe not the maker's
    values: tuple[str, ...] = ()
    maker: str = ""
    footprint: str = ""
    reference_prefix: str = ""  # "R" for "R1, R2"

    def parse_footprint(self) -> Footprint | None:
        return parse_footprint(self.footprint.replace(" ", "_"))

    @property
    def package(self) -> str | None:
        """The canonical name of the footprint's package, if that is a standard one."""
        footprint = self.parse_footprint()
        return parse_package(self.footprint) or (footprint.package if footprint else None)


@dataclass(frozen=True)
class BillRow:
    cells: list[str]
    part: StatedPart | None = None  # None for an empty row, a heading or a subtotal
    is_fitted: bool = True
    is_header: bool = False  # KiCad repeats the header above its collated section


@dataclass(frozen=True)
class Bill:
    title_rows: list[list[str]]
    headers: list[str]  # as many as the longest row has cells
    rows: list[BillRow]
    separator: str


def read_bill(uri: str, overrides: Mapping[Role, str], encoding: TextEncoding = UTF8) -> Bill:
    """`overrides` name the columns of roles that the bill has under unknown headers."""
    name = uris.strip_credentials(uri)
    with open_table_reader(uri, [*KNOWN_HEADERS, *overrides.values()], encoding) as reader:
        headers, columns = reader.headers, BillColumns(reader.headers, overrides)
        if not any(columns.indices[role] for role in IDENTIFYING_ROLES):
            raise DataError(
                f"{name} has no known column of ids, part numbers or values (its header is "
                f"{format_list(headers, 8) or 'empty'}). Name one, as in --column number=HEADER."
            )
        rows = list(itertools.islice(reader.read_text_rows(), MAX_ROW_COUNT + 2))
        title_rows, separator = reader.read_title_rows(), reader.separator or ","
    while rows and not rows[-1]:
        rows.pop()
    width = max(map(len, [headers, *rows]))
    if len(rows) > MAX_ROW_COUNT or width > MAX_COLUMN_COUNT:
        raise DataError(
            f"{name} has over {MAX_ROW_COUNT:,} rows or {MAX_COLUMN_COUNT} columns; split it."
        )
    headers, *rows = ([*row, *[""] * (width - len(row))] for row in (headers, *rows))
    return Bill(title_rows, headers, [_parse_row(row, headers, columns) for row in rows], separator)


def _parse_row(cells: list[str], headers: list[str], columns: BillColumns) -> BillRow:
    def get_texts(indices: Iterable[int]) -> tuple[str, ...]:
        texts = (_clean_text(cells[index]) for index in indices)
        return tuple(text for text in texts if text != "~" and not is_placeholder(text))

    def get_numbers(role: Role) -> tuple[tuple[str, str], ...]:
        return tuple(
            (number, next(iter(get_texts(columns.list_maker_indices(index))), ""))
            for index in columns.indices[role]
            for number in get_texts([index])
            if not _NOT_FITTED.fullmatch(number)
        )

    trimmed_cells = [cell.strip() for cell in cells]
    if trimmed_cells == headers:
        return BillRow(cells, is_header=True)
    texts = {role: get_texts(indices) for role, indices in columns.indices.items()}
    reference = _REFERENCE_PREFIX.match(next(iter(texts[Role.REFERENCE]), ""))
    states_part = reference or any(texts[role] for role in (*IDENTIFYING_ROLES, Role.FOOTPRINT))
    if not states_part or _CAPTION.fullmatch(next(filter(None, trimmed_cells))):
        return BillRow(cells)
    values = (
        _NOT_FITTED.sub("", value).replace("()", "").strip(" ,/_") for value in texts[Role.VALUE]
    )
    part = StatedPart(
        # Many distributors use plain numbers, so such an id may denote another part here.
        ids=(*texts[Role.ID], *(text for text in texts[Role.SUPPLIER_ID] if not text.isdecimal())),
        numbers=get_numbers(Role.NUMBER),
        unspecified_numbers=get_numbers(Role.UNSPECIFIED_NUMBER),
        values=tuple(filter(None, values)),
        maker=next(iter(texts[Role.MAKER]), ""),
        footprint=next(iter(texts[Role.FOOTPRINT]), ""),
        reference_prefix=reference[1].upper() if reference else "",
    )
    return BillRow(cells, part, _is_fitted(texts))


def _clean_text(cell: str) -> str:
    return " ".join(_INVISIBLE.sub("", cell).split())[:_MAX_FIELD_LENGTH]


def _is_fitted(texts: Mapping[Role, tuple[str, ...]]) -> bool:
    flags = {role: {text.lower() for text in texts[role]} for role in (Role.DNP, Role.FITTED)}
    return not (
        flags[Role.DNP] - {"0", "n", "no", "false"}
        or flags[Role.FITTED] & _NEGATIVE_FLAGS
        or texts[Role.QUANTITY][:1] == ("0",)
        or any(map(_NOT_FITTED.search, (*texts[Role.VALUE], *texts[Role.NUMBER])))
        or "NC" in texts[Role.VALUE]
    )
