"""Vectorized helpers: deterministic random numbers, and string formatting."""

import csv
import zlib
from collections.abc import Sequence
from importlib.resources import files

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.hashing import mix_bits

_SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15


def read_rows(name: str) -> list[dict[str, str]]:
    """Read the CSV resource `name` of this package."""
    return list(csv.DictReader((files(__package__) / name).read_text("utf-8").splitlines()))


def hash_keys(keys: np.ndarray, seed: int, namespace: str) -> np.ndarray:
    """Return a pseudorandom uint64 for each key that depends only on the arguments.

    Attributes of parts and visitors are derived from these, so they need no memory.
    """
    salt = np.uint64((seed << 32 | zlib.crc32(namespace.encode())) * _SPLITMIX_INCREMENT % 2**64)
    return mix_bits(keys.astype(np.uint64) * np.uint64(_SPLITMIX_INCREMENT) + salt)


def hash_to_uniform(keys: np.ndarray, seed: int, namespace: str) -> np.ndarray:
    """Return a deterministic uniform value in [0, 1) for each key."""
    return (hash_keys(keys, seed, namespace) >> np.uint64(11)) / 2.0**53


def sample_indices(weights: Sequence[float] | np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Map `uniforms` in [0, 1) to indices, with probabilities proportional to `weights`."""
    cumulative_weights = np.cumsum(weights, dtype=float)
    return np.searchsorted(cumulative_weights[:-1], uniforms * cumulative_weights[-1], side="right")


def concat_strings(*segments: str | pa.Array | np.ndarray) -> pa.Array:
    """Concatenate literals and columns row by row. Numbers are formatted in decimal."""
    columns = [pa.array(p).cast(pa.string()) if isinstance(p, np.ndarray) else p for p in segments]
    return pc.binary_join_element_wise(*columns, "")


def select_text(
    condition: np.ndarray, text: pa.Array | str, otherwise: pa.Array | str = ""
) -> pa.Array:
    return pc.if_else(pa.array(condition), text, otherwise)


def format_hex(*words: np.ndarray) -> pa.Array:
    """Format each row as 16 upper-case hexadecimal digits per 64-bit word."""
    digits = np.stack(words, axis=1).astype(">u8").tobytes().hex().upper().encode()
    return pa.array(np.frombuffer(digits, f"S{16 * len(words)}")).cast(pa.string())
