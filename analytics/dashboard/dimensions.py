"""The dashboard's tables: the labels and the measure of each."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import factorize_keys
from .activity import LABEL_EXPRESSIONS
from .categorical import Categorical

MAX_LABEL_LENGTH = 80
MAX_POSITION = 11  # later positions are clipped to this one

TOTAL_TABLES = ("visits", "searches", "unanswered", "clicks")  # these have one label
# These count visits, and the others count events. A visit is one visitor on one day.
VISIT_TABLES = (
    *("visits", "qualities", "satellites", "radiation"),
    *("countries", "devices", "browsers", "places"),
)
PART_IDS_TABLE = "partIds"  # pairs of a part number and an id; only unfiltered
TABLES = (
    *TOTAL_TABLES,
    *("terms", "unansweredTerms", "positions", "parts", "moves", "families", "makers", "origins"),
    *VISIT_TABLES[1:],
    PART_IDS_TABLE,
)
# The page's filters: the table of each one's values, and how many of them it offers.
FILTERS = {
    "country": ("countries", 30),
    "quality": ("qualities", 8),
    "satellite": ("satellites", 8),
}


def label_events(events: pa.Table) -> dict[str, Categorical]:
    """Return the JSON labels of each of TABLES, for one day of `read_activity`."""
    transforms = {
        "term": _normalize_terms,
        "search_position": _clip_positions,
        "latitude": lambda degrees: _round_degrees(degrees, 90),
        "longitude": lambda degrees: _round_degrees(degrees, 180),
    }
    columns = {
        name: Categorical.from_arrow(events[name])
        .map_categories(transforms.get(name, _limit_values))
        .encode_json()
        for name in LABEL_EXPRESSIONS
    }

    def mask_differences(name: str) -> np.ndarray:
        return pc.fill_null(pc.not_equal(events[name], events["part"]), False).to_numpy()

    parts, terms, search_hash = columns["part"], columns["term"], events["search"].to_numpy()
    clicks = parts.valid_mask
    searches, unanswered = _mark_searches(search_hash, clicks, terms)
    lower, upper = columns["min_radiation"], columns["max_radiation"]
    lower = lower.fill_null().mask_events(lower.valid_mask | upper.valid_mask)
    latitudes = columns["latitude"].mask_events(clicks | columns["previous_part"].valid_mask)
    sources = columns["previous_part"].mask_events(mask_differences("previous_part"))
    part_ids = columns["part_id"].mask_events(mask_differences("part_id"))
    return {
        "visits": Categorical.from_mask(np.ones_like(clicks)),
        "searches": Categorical.from_mask(searches),
        "unanswered": Categorical.from_mask(unanswered),
        "clicks": Categorical.from_mask(clicks),
        "terms": terms.mask_events(searches),
        "unansweredTerms": terms.mask_events(unanswered),
        "positions": columns["search_position"].mask_events(clicks & (search_hash != 0)),
        "parts": parts,
        "moves": sources.cross_with(parts),
        "families": columns["family"].mask_events(clicks),
        "makers": columns["maker"].mask_events(clicks),
        "origins": columns["origin"].mask_events(clicks),
        "qualities": columns["quality"],
        "satellites": columns["satellite"],
        "radiation": lower.cross_with(upper.fill_null()),
        "countries": columns["country"],
        "devices": columns["device"],
        "browsers": columns["browser"],
        "places": latitudes.cross_with(columns["longitude"]).cross_with(
            columns["city"].fill_null()
        ),
        PART_IDS_TABLE: parts.cross_with(part_ids),
    }


def _mark_searches(
    search_hash: np.ndarray, is_click: np.ndarray, terms: Categorical
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks that select one event per search, and one per search without a click.

    A search has an event for each click. The first event that has the term is preferred.
    """
    events = np.concatenate(
        [np.flatnonzero((search_hash != 0) & (terms.valid_mask == flag))[::-1] for flag in (0, 1)]
    )
    search_indices, selected = factorize_keys(search_hash[events])  # selects the last occurrence
    is_answered = np.bincount(search_indices[is_click[events]], minlength=len(selected)) > 0
    searches, unanswered = np.zeros((2, len(search_hash)), bool)
    searches[events[selected]] = True
    unanswered[events[selected[~is_answered]]] = True
    return searches, unanswered


def _limit_values(values: pa.Array) -> pa.Array:
    if values.type == pa.string():
        return pc.utf8_slice_codeunits(values, 0, MAX_LABEL_LENGTH)
    return pc.if_else(pc.is_finite(values), values, None)


def _normalize_terms(terms: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(_limit_values(terms)), r"\s+", " ")


def _clip_positions(positions: pa.Array) -> pa.Array:
    clipped = pc.min_element_wise(positions, MAX_POSITION)
    return pc.if_else(pc.less(positions, 0), None, clipped)


def _round_degrees(degrees: pa.Array, max_degrees: int) -> pa.Array:
    """Round to 0.1°, half away from zero, as SQL does. Adding 0.0 removes negative zero."""
    rounded = pc.add(pc.round(degrees, 1, round_mode="half_towards_infinity"), 0.0)
    return pc.if_else(pc.less_equal(pc.abs(degrees), max_degrees), rounded, None)
