"""The package of each row, from its `style`, parameters or description, as two columns.

`packages` has the rows whose package is known. `styles` also has those whose style is no
particular package, such as `SMD`, so that `filter` and `facets` still find them.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

from ...core.arrays import downcast_integers
from ...core.mmap_arrays import StringArray, load_array, save_arrays
from ..column_index import ColumnIndex, save_encoded_column
from ..field_index import MISSING_CODE
from .packages import normalize_package
from .values import is_placeholder

PACKAGES_DIRECTORY, STYLES_DIRECTORY = "packages", "styles"


class StyleIndex(ColumnIndex):
    """The `style` column, with one code for all the names of a package."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory, "text")
        self._spellings = StringArray(directory, "spellings")
        self.column_codes = load_array(directory, "column_codes")  # by code of the `style` column
        self.has_described_packages = load_array(directory, "has_described_packages").item()

    def get_value(self, code: int) -> str | None:
        """The catalogue's most frequent name for the package."""
        return None if code == MISSING_CODE else self._spellings[code - 1]

    def find_style_codes(self, style: str) -> range:
        key = normalize_package(style) or style
        return self.find_code_range(key, key)


def save_package_columns(
    directory: Path,
    row_styles: np.ndarray,
    styles: list[str],
    described: pa.DictionaryArray,
    active_item_count: int,
) -> None:
    """`described` has each row's package apart from `style`. `styles[0]` is the missing style."""
    packages = [*map(normalize_package, styles), *described.dictionary.to_pylist()]
    spellings = [*styles, *packages[len(styles) :]]
    keys = [
        package or _normalize_style(text) for package, text in zip(packages, spellings, strict=True)
    ]
    described_indices = described.indices.fill_null(-1).to_numpy()
    has_no_package = np.array([package is None for package in packages]).take(row_styles)
    is_described = has_no_package & (described_indices >= 0)
    indices = np.where(is_described, described_indices + len(styles), row_styles)

    def save_column(name: str, values: list[str | None]) -> np.ndarray:
        encoded = pa.array(values, pa.large_string()).dictionary_encode()
        value_indices = encoded.indices.fill_null(len(encoded.dictionary)).to_numpy()
        return save_encoded_column(
            directory / name, encoded.dictionary, value_indices.take(indices), active_item_count
        ).take(value_indices)

    save_column(PACKAGES_DIRECTORY, packages)
    codes = save_column(STYLES_DIRECTORY, keys)
    by_frequency = np.argsort(np.bincount(indices, minlength=len(keys)), kind="stable")
    most_frequent = {codes.item(index): spellings[index] for index in by_frequency.tolist()}
    texts = [most_frequent[code] for code in range(1, len(most_frequent))]
    StringArray.save(directory / STYLES_DIRECTORY, "spellings", pa.array(texts, pa.large_string()))
    column_codes = downcast_integers(codes[: len(styles)])
    arrays = {
        "column_codes": column_codes,
        "has_described_packages": is_described.any(keepdims=True),
    }
    save_arrays(directory / STYLES_DIRECTORY, arrays)


def _normalize_style(style: str) -> str | None:
    return None if is_placeholder(style) else style.casefold()
