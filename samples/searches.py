"""The text that an engineer types to find a part."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .columns import concat_strings, sample_indices, select_text
from .parts import RAD_HARD_KILORADS, SCREENING_NAMES, PartGenerator

_URL_ESCAPES = {"%": "%25", "@": "%40", "±": "", "Ω": "", "'": "%27", " ": "+"}
_QUALIFIER_FRACTION = 0.2


def sample_search_queries(
    parts: PartGenerator, part_indices: np.ndarray, rng: np.random.Generator
) -> pa.Array:
    """Return a URL-encoded query that is true of each part. Engineers omit ± and Ω."""
    variants, specifications = parts.decode_variants(part_indices), parts.specifications
    family = parts.family[variants.series]
    form, has_qualifier = rng.random((2, len(part_indices)))
    noun = pa.array([noun.lower() for noun in parts.nouns]).take(family)
    phrase = pc.ascii_lower(parts.family_phrases).take(family)
    value = specifications.values.texts.take(variants.value)
    style = specifications.styles.take(variants.line)
    qualifier = select_text(
        parts.get_kilorads(variants) >= RAD_HARD_KILORADS,
        "rad hard",
        pa.array([name.lower() for name in SCREENING_NAMES]).take(variants.screening),
    )
    prefix = select_text(has_qualifier < _QUALIFIER_FRACTION, concat_strings(qualifier, " "))
    weighted_forms = [
        (38, concat_strings(prefix, phrase)),
        (12, concat_strings(prefix, noun)),
        (15, parts.stems.take(variants.series)),
        (6, parts.format_part_numbers(variants)),
        (12, concat_strings(value, " ", style)),
        (8, concat_strings(prefix, value, " ", noun)),
        (5, concat_strings(value, specifications.ratings.texts.take(variants.rating), " ", style)),
        (4, concat_strings(parts.makers.take(parts.maker[variants.series]), " ", noun)),
    ]
    weights, forms = zip(*weighted_forms, strict=True)
    queries = pc.choose(sample_indices(weights, form), *forms)
    for character, replacement in _URL_ESCAPES.items():
        queries = pc.replace_substring(queries, character, replacement)
    return queries
