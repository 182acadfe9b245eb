"""A synthetic catalogue. Makers offer series within families, and a series has many variants.

Only the series are stored in memory. A part is an index, from which its fields are computed.
"""

import itertools
import math
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .columns import concat_strings, hash_to_uniform, read_rows, sample_indices, select_text
from .specifications import TEMPERATURE_PARAMETER, Specifications, format_json_member

_LARGE_MAKERS = {
    "Passives": "Vishay|Kyocera AVX|Exxelia|KEMET|TT Electronics|Presidio",
    "Discretes": "Microchip|Infineon|STMicroelectronics|TT Electronics|Sensitron|Vishay",
    "Microcircuits": "Texas Instruments|Microchip|Renesas|STMicroelectronics|Frontgrade|Teledyne",
    "Hybrids": "Microchip|Frontgrade|Infineon|Teledyne|Crane|Micross",
    "RF": "Analog Devices|Qorvo|Teledyne|UMS|Smiths Interconnect|Radiall",
    "Interconnect": "Amphenol|TE Connectivity|Glenair|Axon' Cable|Smiths Interconnect|Radiall",
    "Electromechanical": "TE Connectivity|Teledyne|Honeywell|Leach|Schurter|Minco",
}
_SMALL_MAKERS = [
    f"{start}{end} {trade}"
    for trade in ("Components", "Microsystems", "Hi-Rel", "Devices")
    for end in ("tron", "dyne", "vex", "lith", "nova", "flux")
    for start in "Aphe Peri Zeni Helio Selen Orbi Nadi Apo Cosmo Lagra Umbra Iono Sidera".split()
]
_MILITARY_RANGE, _INDUSTRIAL_RANGE = "-55°C~+125°C", "-40°C~+85°C"
# Part number suffix, whether the level counts as qualified, its name and its temperature range.
_SCREENING_LEVELS = (
    ("V", True, "QML-V", _MILITARY_RANGE),
    ("-EM", False, "engineering model", _INDUSTRIAL_RANGE),
    ("QR", True, "ESCC", _MILITARY_RANGE),
    ("-SEP", False, "space enhanced", _MILITARY_RANGE),
    ("S", True, "space grade", _MILITARY_RANGE),
    ("", False, "COTS", _INDUSTRIAL_RANGE),
)
_SUFFIXES, _IS_QUALIFIED, SCREENING_NAMES, _TEMPERATURE_RANGES = zip(
    *_SCREENING_LEVELS, strict=True
)
_PACKAGE_CODES = ("UB", "K", "AF", "W", "HG", "T")
_KILORADS = np.array([np.nan, 10, 20, 30, 50, 100, 300, 1000])
RAD_HARD_KILORADS = 100
_OUT_OF_STOCK_FRACTION = 0.3
_FIRST_ID = 1_000_000

_load_specifications = cache(Specifications)


class Variants(NamedTuple):
    """What identifies each of several parts, as arrays of indices."""

    series: np.ndarray
    line: np.ndarray  # the family and package, in Specifications
    value: np.ndarray  # in Specifications.values
    rating: np.ndarray  # in Specifications.ratings
    screening: np.ndarray
    dash_number: np.ndarray  # above 0 once a series has used every value with every rating


class PartGenerator:
    """`count` parts, indexed so that each family and each series is a contiguous range."""

    def __init__(self, count: int, seed: int) -> None:
        self.count, self._seed = count, seed
        rng = np.random.default_rng([seed, 0])
        self._load_families()
        series = math.ceil(count**0.78)
        family_weights = self._family_weights * rng.lognormal(0, 0.5, len(self._family_weights))
        self.family = np.sort(sample_indices(family_weights, rng.random(series)))
        size_weights = rng.lognormal(0, 1.2, series) * family_weights[self.family] ** 0.4
        self.sizes = 1 + rng.multinomial(count - series, size_weights / size_weights.sum())
        self.starts = np.concatenate([[0], np.cumsum(self.sizes)])
        self.family_starts = np.searchsorted(self.family, np.arange(len(family_weights) + 1))

        self.maker = self._sample_makers(rng)
        self.stems = self._generate_series_names(rng)
        self._kilorads = _KILORADS[sample_indices([5, 1, 1, 2, 3, 5, 2, 1], rng.random(series))]
        # A series starts at its own package, screening level, value and rating. The skew towards
        # common values and ratings makes series overlap, so parts have equivalents and upgrades.
        series_indices = np.arange(series)
        offsets = (hash_to_uniform(series_indices, seed, "first variant") * 3600).astype(int)
        self._first_screening, self._first_package = offsets, offsets // len(_SCREENING_LEVELS)
        self._first_value_fraction = hash_to_uniform(series_indices, seed, "first value") ** 4
        self._first_rating_fraction = hash_to_uniform(series_indices, seed, "first rating") ** 2
        self._screening_counts = 1 + series_indices % 3
        self._package_counts = np.minimum(
            self.specifications.line_counts[self.family], 1 + series_indices // 3 % 4
        )
        # Ids are a permutation of the indices, so that they carry no information about a part.
        strides = itertools.count(int(count * 0.618) + 1)
        self._stride = next(stride for stride in strides if math.gcd(stride, count) == 1)

    def _load_families(self) -> None:
        self._family_groups = read_rows("families.csv")
        leaves = [
            (index, row, subtype)
            for index, row in enumerate(self._family_groups)
            for subtype in row["subtypes"].split("|")
        ]
        self._family_group_indices = np.array([index for index, _, _ in leaves])
        self._family_weights = np.array([float(row["weight"]) for _, row, _ in leaves])
        self.subsystems = [row["subsystems"].split("|") for _, row, _ in leaves]
        self.nouns = [row["path"].rpartition("/")[2] for _, row, _ in leaves]
        self.families = pa.table(
            {
                "family": [
                    f"{noun}, {leaf[2]}" for noun, leaf in zip(self.nouns, leaves, strict=True)
                ],
                "familyPath": [f"{row['path']}/{subtype}" for _, row, subtype in leaves],
                "familyId": [str(100 + index) for index in range(len(leaves))],
                "nasaGroup": [row["nasaGroup"] for _, row, _ in leaves],
                "nasaSection": [row["nasaSection"] for _, row, _ in leaves],
            }
        )
        subtypes = [subtype for _, _, subtype in leaves]
        self.specifications = _load_specifications(tuple(zip(self.nouns, subtypes, strict=True)))
        self.family_phrases = pa.array(map("{} {}".format, subtypes, map(_lower_noun, self.nouns)))

    def _sample_makers(self, rng: np.random.Generator) -> np.ndarray:
        """Each market has its large makers and, in a big catalogue, a tail of small ones."""
        large = [
            _LARGE_MAKERS[row["path"].partition("/")[0]].split("|") for row in self._family_groups
        ]
        small = rng.choice(_SMALL_MAKERS, (len(large), 1 + int(self.count**0.25)))
        markets = np.hstack([rng.permuted(large, axis=1), small])
        names, maker_indices = np.unique(markets, return_inverse=True)
        self.makers = pa.array(names.tolist())
        rank = sample_indices(
            np.arange(2, markets.shape[1] + 2) ** -1.3, rng.random(len(self.family))
        )
        return maker_indices.reshape(markets.shape)[self._family_group_indices[self.family], rank]

    def _generate_series_names(self, rng: np.random.Generator) -> pa.Array:
        """Return one of the family's prefixes plus a number that is unique for that prefix."""
        names = []
        sizes = np.bincount(
            self._family_group_indices[self.family], minlength=len(self._family_groups)
        )
        for row, size in zip(self._family_groups, sizes, strict=True):
            prefixes = pa.array(row["prefixes"].split("|"))
            numbers = 100 + rng.choice(max(7000, 3 * size), size, replace=False)
            names.append(
                concat_strings(prefixes.take(rng.integers(len(prefixes), size=size)), numbers)
            )
        return pa.concat_arrays(names)

    def get_series_indices(self, part_indices: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, part_indices, side="right") - 1

    def get_indices_by_id(self, start: int, stop: int) -> np.ndarray:
        """Return the part indices at positions `start:stop` in id order."""
        return np.arange(start, stop) * pow(self._stride, -1, self.count) % self.count

    def is_qualified(self, part_indices: np.ndarray) -> np.ndarray:
        return np.take(_IS_QUALIFIED, self.decode_variants(part_indices).screening)

    def decode_variants(self, part_indices: np.ndarray) -> Variants:
        """Within a series, screening varies fastest, then the package, the value and the rating."""
        series = self.get_series_indices(part_indices)
        specifications, family = self.specifications, self.family[series]
        values, ratings = specifications.values, specifications.ratings
        step, screening = np.divmod(
            part_indices - self.starts[series], self._screening_counts[series]
        )
        step, package = np.divmod(step, self._package_counts[series])
        package = (package + self._first_package[series]) % specifications.line_counts[family]
        line = specifications.line_starts[family] + package
        value_count, rating_count = values.counts[line], ratings.counts[line]
        step, value = np.divmod(step, value_count)
        dash_number, rating = np.divmod(step, rating_count)
        value += (self._first_value_fraction[series] * value_count).astype(int)
        rating += (self._first_rating_fraction[series] * rating_count).astype(int)
        return Variants(
            series,
            line,
            values.starts[line] + value % value_count,
            ratings.starts[line] + rating % rating_count,
            (screening + self._first_screening[series]) % len(_SCREENING_LEVELS),
            dash_number,
        )

    def find_counterparts(self, originals: Variants, series: np.ndarray) -> np.ndarray:
        """Return the part of each `series` with its original's package and value, or -1 for none.

        Each series is of its original's family. `series` may have further leading axes.
        """
        specifications, family = self.specifications, self.family[originals.series]
        package = originals.line - specifications.line_starts[family]
        package = (package - self._first_package[series]) % specifications.line_counts[family]
        value_count = specifications.values.counts[originals.line]
        value = originals.value - specifications.values.starts[originals.line]
        value = (
            value - (self._first_value_fraction[series] * value_count).astype(int)
        ) % value_count
        screening_count = self._screening_counts[series]
        package_count = self._package_counts[series]
        screening = (originals.screening - self._first_screening[series]) % len(_SCREENING_LEVELS)
        offset = (value * package_count + package) * screening_count + screening % screening_count
        exists = (package < package_count) & (offset < self.sizes[series])
        return np.where(exists, self.starts[series] + offset, -1)

    def build_table(self, part_indices: np.ndarray) -> pa.Table:
        """Return COMPONENT_FIELDS and the radiation tolerance in krad for each part."""
        return self._build_table(part_indices, self.decode_variants(part_indices))

    def build_catalogue(self, part_indices: np.ndarray) -> pa.Table:
        """Return the columns of `build_table`, with `description`, `parameters` and `stock`."""
        variants = self.decode_variants(part_indices)
        table = self._build_table(part_indices, variants)
        kilorads = self.get_kilorads(variants)
        return (
            table.append_column("description", self._format_descriptions(variants, kilorads))
            .append_column("parameters", self._format_parameters(variants, kilorads))
            .append_column("stock", pa.array(self.get_stock(part_indices)))
        )

    def get_kilorads(self, variants: Variants) -> np.ndarray:
        """Return the total dose ratings, or NaN. An unqualified part has half its series'."""
        qualified = np.take(_IS_QUALIFIED, variants.screening)
        return self._kilorads[variants.series] * np.where(qualified, 1, 0.5)

    def format_ids(self, part_indices: np.ndarray) -> pa.Array:
        return concat_strings(_FIRST_ID + part_indices * self._stride % self.count)

    def format_part_numbers(self, variants: Variants) -> pa.Array:
        specifications = self.specifications
        package = variants.line - specifications.line_starts[self.family[variants.series]]
        return concat_strings(
            self.stems.take(variants.series),
            pa.array(_PACKAGE_CODES).take(package),
            specifications.values.codes.take(variants.value),
            specifications.ratings.codes.take(variants.rating),
            select_text(variants.dash_number > 0, concat_strings(variants.dash_number)),
            pa.array(_SUFFIXES).take(variants.screening),
        )

    def _build_table(self, part_indices: np.ndarray, variants: Variants) -> pa.Table:
        family = self.family[variants.series]
        return pa.table(
            {
                "componentId": self.format_ids(part_indices),
                "componentNumber": self.format_part_numbers(variants),
                "style": self.specifications.styles.take(variants.line),
                "maker": self.makers.take(self.maker[variants.series]),
                **{name: self.families[name].take(family) for name in self.families.column_names},
                "qualified": np.take(_IS_QUALIFIED, variants.screening),
                "radiationTolerance": pa.array(self.get_kilorads(variants), from_pandas=True),
            }
        )

    def _format_descriptions(self, variants: Variants, kilorads: np.ndarray) -> pa.Array:
        specifications = self.specifications
        radiation_class = np.digitize(np.nan_to_num(kilorads), [1, RAD_HARD_KILORADS])
        # fmt: off
        return concat_strings(
            self.family_phrases.take(self.family[variants.series]),
            ", ", specifications.values.texts.take(variants.value),
            specifications.ratings.texts.take(variants.rating),
            ", ", specifications.styles.take(variants.line),
            ", ", pa.array(SCREENING_NAMES).take(variants.screening),
            pa.array(["", ", rad tolerant", ", rad hard"]).take(radiation_class),
        )
        # fmt: on

    def _format_parameters(self, variants: Variants, kilorads: np.ndarray) -> pa.Array:
        specifications = self.specifications
        temperatures = pa.array(
            f",{format_json_member(TEMPERATURE_PARAMETER, text)}" for text in _TEMPERATURE_RANGES
        )
        doses = concat_strings(
            ',"Total Ionizing Dose":"', np.nan_to_num(kilorads).astype(int), ' krad"'
        )
        return concat_strings(
            "{",
            specifications.values.json_members.take(variants.value),
            ",",
            specifications.ratings.json_members.take(variants.rating),
            select_text(
                ~specifications.has_temperature[variants.line],
                temperatures.take(variants.screening),
            ),
            select_text(~np.isnan(kilorads), doses),
            "}",
        )

    def get_stock(self, part_indices: np.ndarray) -> np.ndarray:
        """Stock is log-uniform, up to hundreds in the rarest families and more in common ones."""
        uniforms = hash_to_uniform(part_indices, self._seed, "stock")
        fraction = (uniforms - _OUT_OF_STOCK_FRACTION) / (1 - _OUT_OF_STOCK_FRACTION)
        max_stock = 1000 * self._family_weights[self.family[self.get_series_indices(part_indices)]]
        return np.where(fraction < 0, 0, max_stock**fraction).astype(np.int32)


def _lower_noun(noun: str) -> str:
    """Lower-case the first letter, unless it starts an acronym such as GaN or MOSFET."""
    first_word = noun.partition(" ")[0]
    return noun.lower() if first_word.istitle() else noun
