"""The UTF-8 byte-order mark (BOM), which Windows tools write at the start of a text file."""

from typing import AnyStr

BOM = "\ufeff"
# For scanners of concatenated files, in which each file may start with a BOM.
OPTIONAL_BOM_PATTERN = b"(?:%b)?" % BOM.encode()


def strip_bom(content: AnyStr) -> AnyStr:
    """Remove one leading BOM from text or UTF-8 bytes."""
    return content.removeprefix(BOM if isinstance(content, str) else BOM.encode())
