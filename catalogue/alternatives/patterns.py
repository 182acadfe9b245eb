"""Matches the patterns of a rules file. They are RE2 expressions, so matching takes linear time."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def match_patterns(texts: pa.Array | list[str], patterns: Sequence[str]) -> np.ndarray:
    """A mask of the `texts` that contain any of `patterns`, in any case."""
    if not (patterns and len(texts)):
        return np.zeros(len(texts), bool)
    pattern = "|".join(f"(?:{pattern})" for pattern in patterns)
    matches = pc.match_substring_regex(texts, pattern, ignore_case=True)
    return matches.fill_null(False).to_numpy(zero_copy_only=False)
