"""Detection of IP addresses in normalized text, including their forms in host and file names."""

import ipaddress
import re
from collections.abc import Iterator

from .text_normalization import Span

_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_UNPADDED_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = "(?:" + "|".join(rf"{_OCTET}(?:[{separator}]{_OCTET}){{3}}" for separator in "._-") + ")"
_HOST_LABEL = r"(?:ip|ipv4|ec2(?=[._-])|host|node|client|addr|pool|static|dynamic|dhcp|cpe|ffff)"
_DOMAIN = r"(?:-[a-z0-9-]{1,40})?\.[a-z0-9-]{1,63}\.(?:[a-z0-9-]{1,63}\.){0,4}[a-z]{2}"
_IPV6_PREFIX = r"(?:2[0-9a-f]{3}|f[cde][0-9a-f]{2})"

# In RE2 syntax. Matches every text in which a function of this module finds an address.
IP_PREFILTER = (
    rf"(?:^|\D){_OCTET}(?:[._-]{_OCTET}){{3}}(?:\D|$)|::|:[0-9a-f]{{1,4}}:"
    rf"|{_IPV6_PREFIX}(?:[_-][0-9a-f]{{0,4}}){{3}}"
)

_HOST_NAME = re.compile(
    rf"(?<![a-z0-9]){_HOST_LABEL}[._-]?({_IPV4})(?!\d)"
    rf"|(?<!\d)({_OCTET}(?:[_-]{_OCTET}){{3}})(?={_DOMAIN})"
)
_DOTTED_IPV4 = re.compile(rf"(?<![a-z0-9])(?<!\d\.){_OCTET}(?:\.{_OCTET}){{3}}(?![a-z0-9]|\.\d)")
_DASHED_IPV4 = re.compile(
    rf"(?<![a-z0-9])(?<!\d[._-])(?<!\d[a-z][._-]){_UNPADDED_OCTET}([_-]){_UNPADDED_OCTET}"
    rf"(?:\1{_UNPADDED_OCTET}){{2}}(?![a-z0-9]|[_-][a-z0-9]|\.\d)"
)
# Consumes dates and times first, so that their digits do not start an address.
_IPV4_IN_NAME = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d([._-])[01]\d\1[0-3]\d(?:[t._-][0-2]\d(?:[._-][0-5]\d){0,2}"
    rf"(?!\d|[._-]\d{{1,3}}(?!\d)))?|(?P<address>{_OCTET}(?:\.{_OCTET}){{3}}"
    rf"|{_UNPADDED_OCTET}(?:[_-]{_UNPADDED_OCTET}){{3}})(?:[._-]{_OCTET}(?!\d))*+)(?!\d)"
)
_IPV6 = re.compile(r"(?<![a-z0-9])[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}(?:(?:\.\d{1,3}){3})?")
_DASHED_IPV6 = re.compile(
    rf"(?<![a-z0-9]){_IPV6_PREFIX}([_-])(?:[0-9a-f]{{0,4}}\1){{2,6}}[0-9a-f]{{1,4}}(?![a-z0-9])"
)
_VERSIONED_PRODUCT = re.compile(
    r"(?:chrom\w+|edge?|opr|opera|firefox|safari|version|android|ios|os x)[/ +]$"
)


def find_definite_ips(text: str) -> Iterator[Span]:
    """Addresses that no part number resembles: IPv6, and IPv4 within a host name."""
    for match in _HOST_NAME.finditer(text):
        yield match.span(1) if match[1] else match.span(2)
    for match in _IPV6.finditer(text) if text.count(":") >= 2 else ():
        if any(map(_is_ipv6, (match[0], match[0].rpartition(":")[0], match[0][1:]))):
            yield match.span()


def find_ambiguous_ips(text: str) -> Iterator[Span]:
    """Addresses that may also be a part number or a version."""
    for match in _DOTTED_IPV4.finditer(text):
        start = match.start()
        # No client's address ends in .0.0.0, and since 2022 every Chrome version does.
        is_version = match[0].endswith(".0.0.0") or _VERSIONED_PRODUCT.search(
            text[max(0, start - 12) : start]
        )
        if not is_version:
            yield match.span()
    yield from (match.span() for match in _DASHED_IPV4.finditer(text))
    for match in _DASHED_IPV6.finditer(text):
        address = match[0].replace(match[1], ":")
        if re.search("[a-f]|::", address) and _is_ipv6(address):
            yield match.span()


def find_ips_in_name(text: str) -> Iterator[Span]:
    """IPv4 addresses in a file name, where they may adjoin letters, dates and counters."""
    return (match.span() for match in _IPV4_IN_NAME.finditer(text) if match["address"])


def _is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    # AD::DAC and 9:54:13:13:13:13:13:13 are well formed, but not real addresses.
    return bool(re.search(r"\d", text) and re.search(r"::|\w{4}", text))
