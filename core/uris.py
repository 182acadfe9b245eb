"""Operations on URIs that need no I/O. A URI without a scheme is a local path."""

import re


def is_local(uri: str) -> bool:
    return "://" not in uri


def join(uri: str, *parts: str) -> str:
    return "/".join([uri.rstrip("/"), *parts])


def strip_credentials(uri: str) -> str:
    """Remove a URL's user information and query, which may contain a password or a signature."""
    return uri if is_local(uri) else re.sub(r"(?<=://)[^/]*@", "", uri.partition("?")[0])
