"""A distinct IP address for each visitor, from the ranges for benchmarks and documentation."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .columns import concat_strings, format_hex, hash_keys, select_text
from .visits import MAX_SESSIONS_PER_DAY

# 198.18.0.0/15 is divided between the first members and the first sessions of the first days.
_IPV4_COUNT = 1 << 17
_IPV4_MEMBER_COUNT, _IPV4_DAY_COUNT, _IPV4_SESSION_COUNT = 1 << 15, 48, 1 << 11
_IPV4_STRIDE = 81_007  # odd, so that multiplication permutes the range


def format_ip_addresses(visitors: np.ndarray, member_count: int, seed: int) -> pa.Array:
    """A tenth of the visitors have IPv6, as do all for whom the IPv4 range has no room."""
    day, session = np.divmod(visitors - member_count, MAX_SESSIONS_PER_DAY)
    is_member = visitors < member_count
    fits_ipv4 = np.where(
        is_member,
        visitors < _IPV4_MEMBER_COUNT,
        (day < _IPV4_DAY_COUNT) & (session < _IPV4_SESSION_COUNT),
    )
    index = np.where(is_member, visitors, _IPV4_MEMBER_COUNT + day * _IPV4_SESSION_COUNT + session)
    host = (index + seed % _IPV4_COUNT + 1) * _IPV4_STRIDE % _IPV4_COUNT
    ipv4 = concat_strings("198.", 18 + (host >> 16), ".", (host >> 8) % 256, ".", host % 256)

    network, interface = (hash_keys(visitors, seed, name) for name in ("network", "interface"))
    # `hash_keys` is a bijection, so the last four groups alone are distinct.
    digits = pc.ascii_lower(format_hex(network, interface))
    groups = (pc.utf8_slice_codeunits(digits, start, start + 4) for start in range(8, 32, 4))
    ipv6 = pc.binary_join_element_wise("2001:db8", *groups, ":")
    return select_text(fits_ipv4 & (network % np.uint64(10) > 0), ipv4, ipv6)
