"""Integer hashing. Stored event ids depend on it, so it must never change."""

import numpy as np


def mix_bits(bits: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finalizer to each uint64."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)
