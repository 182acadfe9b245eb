"""The values and ratings that a family offers in each of its packages, from specifications.toml."""

import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files

import numpy as np
import pyarrow as pa

TEMPERATURE_PARAMETER = "Operating Temperature"
_E24 = "10 11 12 13 15 16 18 20 22 24 27 30 33 36 39 43 47 51 56 62 68 75 82 91".split()
_PREFIX_EXPONENTS = {"p": -12, "n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6}
_PREFERRED_RANGE = re.compile(r"E(\d+) ([\d.]+)([pnumkM]?)(\w)\.\.([\d.]+)([pnumkM]?)\4")
_VALUE = re.compile(r"(\d+)\.?(\d*)(.)")
_QUANTITY = re.compile(r"±?\d[\d.]*[^\d\s~:.][^~]*")
# Without the letters that start a screening suffix, so that part numbers stay distinct.
_RATING_CODES = "ABCDEFGHJKLMNPTUWXYZ"
_DESCRIBED_RATING_COUNT = 2


class OptionTable:
    """Groups of options, stored consecutively. An option is a set of parameter values."""

    def __init__(self, groups: Sequence[Sequence[tuple[str, str, str]]]) -> None:
        self.counts = np.array([len(group) for group in groups])
        self.starts = np.cumsum(self.counts) - self.counts
        columns = zip(*itertools.chain(*groups), strict=True)
        # For each option: its part of the part number, of the description and of the JSON object.
        self.codes, self.texts, self.json_members = map(pa.array, columns)


class Specifications:
    """A *line* is one family in one package. Each family's lines are consecutive."""

    def __init__(self, families: Iterable[tuple[str, str]]) -> None:
        """`families` are pairs of a noun and a subtype."""
        document = tomllib.loads((files(__package__) / "specifications.toml").read_text("utf-8"))
        styles_by_family, lines = [], []
        for noun, subtype in families:
            entries = dict(document[noun])
            entries |= entries.pop("subtypes", {}).get(subtype, {})
            styles_by_family.append(styles := entries.pop("styles").split("|"))
            lines += [_select_style(entries, index) for index in range(len(styles))]
        self.line_counts = np.array([len(styles) for styles in styles_by_family])
        self.line_starts = np.cumsum(self.line_counts) - self.line_counts
        self.styles = pa.array(itertools.chain(*styles_by_family))
        self.values = OptionTable([_list_values(*line[0]) for line in lines])
        self.ratings = OptionTable([_list_ratings(line[1:]) for line in lines])
        self.has_temperature = np.array([TEMPERATURE_PARAMETER in dict(line) for line in lines])


def format_json_member(name: str, value: str) -> str:
    return json.dumps({name: value}, ensure_ascii=False, separators=(",", ":"))[1:-1]


def _select_style(entries: dict, style_index: int) -> tuple[tuple[str, str], ...]:
    return tuple(
        (name, options[style_index] if isinstance(options, list) else options)
        for name, options in entries.items()
    )


@cache
def _list_values(name: str, options: str) -> list[tuple[str, str, str]]:
    match = _PREFERRED_RANGE.fullmatch(options)
    texts = _expand_preferred_range(*match.groups()) if match else options.split("|")
    return [(_encode_value(text), text, format_json_member(name, text)) for text in texts]


@cache
def _list_ratings(parameters: tuple[tuple[str, str], ...]) -> list[tuple[str, str, str]]:
    names = [name for name, _ in parameters]
    combinations = sorted(
        itertools.product(*(enumerate(options.split("|")) for _, options in parameters)),
        key=lambda combination: sum(rank for rank, _ in combination),
    )
    ratings = []
    for code, combination in zip(_RATING_CODES, combinations, strict=False):
        texts = [text for _, text in combination]
        described = list(filter(_QUANTITY.fullmatch, texts))[:_DESCRIBED_RATING_COUNT]
        members = map(format_json_member, names, texts)
        ratings.append((code, "".join(f" {text}" for text in described), ",".join(members)))
    return ratings


def _expand_preferred_range(
    series: str, low: str, low_prefix: str, unit: str, high: str, high_prefix: str
) -> list[str]:
    """Return the range's IEC 60063 values, most common first: coarse series, then mid-range."""
    minimum = math.log10(float(low)) + _PREFIX_EXPONENTS[low_prefix]
    maximum = math.log10(float(high)) + _PREFIX_EXPONENTS[high_prefix]
    step_count = int(series)
    if step_count > len(_E24):
        mantissas = [round(10 ** (step / step_count), 2) for step in range(step_count)]
    else:
        mantissas = [int(digits) / 10 for digits in _E24[:: len(_E24) // step_count]]
    ranked_texts = []
    for decade in range(math.floor(minimum), math.floor(maximum) + 1):
        prefix, exponent = max(
            (item for item in _PREFIX_EXPONENTS.items() if item[1] <= decade), key=lambda i: i[1]
        )
        for step, mantissa in enumerate(mantissas):
            magnitude = decade + math.log10(mantissa)
            if minimum - 1e-9 <= magnitude <= maximum + 1e-9:
                rank = -math.gcd(step, step_count), abs(2 * magnitude - minimum - maximum)
                text = f"{mantissa * 10 ** (decade - exponent):g}{prefix}{unit}"
                ranked_texts.append((rank, text))
    return [text for _, text in sorted(ranked_texts)]


def _encode_value(text: str) -> str:
    """Return the IEC 60062 code: 4K7 for 4.7kΩ, 10R for 10Ω, 10L for 10mΩ, 3V3 for 3.3V."""
    match = _VALUE.match(text)
    assert match, text
    integer, fraction, symbol = match.groups()
    return integer + {"Ω": "R", "m": "L"}.get(symbol, symbol.upper()) + fraction
