"""Short, stable content digests."""

import hashlib
from typing import Any

import msgspec


def compute_digest(*values: Any) -> str:
    """Return the 64-bit BLAKE2b hash of the JSON encoding of `values`, in hexadecimal."""
    return hashlib.blake2b(msgspec.json.encode(values), digest_size=8).hexdigest()
