"""One canonical name for each package, whichever of its names a catalogue or a query uses.

Names are merged only where they are known to mean the same. Any other name is its own package.
"""

import re

from .chip_packages import parse_sized_package
from .discrete_packages import parse_discrete_package
from .ic_packages import parse_ic_package
from .values import is_placeholder, normalize_characters

# A cheap RE2 pattern that a word must match for `parse_package` to accept it in a description.
PACKAGE_NAME_HINT = (
    r"(?i)^\d{0,3}-?(?:\pL{0,3}(?:SO[PN]|[DS]IP|[QD]FN|QFP|[BL]GA|LCC|CSP)|SO|TSOT|SC|I?TO|DO|LL"
    r"|[DI]2PAK|D?DPAK|CASE|SMD|(?:[RCLF]|LED)_?[012]\d{3}(?:_|$))"
)

_MAX_NAME_LENGTH = 120
_LIBRARY_PREFIX = re.compile(r"^[\w-]+:(?=\w)", re.ASCII)  # KiCad's `Resistor_SMD:`
_TIMES_SIGN = re.compile(r"(?<=[\dM]) ?[×*X] ?(?=[\dL])")
_MOUNTING_NAMES = {
    "THT": "插件|直插|THROUGH[- ]?HOLE|PLUGIN|^TH(?=$|[-,_])",
    "THT-RA": "弯插",  # right angle
    "SMD": "贴片|SURFACE MOUNT|^SMT(?=$|[-,_])",
}
_DIMENSIONS_PREFIX = re.compile(r"^(SMD|THT)-(?=[\d.]+X|[DP]=?\d)")
# A mounting type, with or without a pin count, does not determine a footprint.
_UNSPECIFIC = re.compile(
    r"(?:(?:OSC-|LED-)?(?:SMD|THT(?:-RA)?)[-,]?)?(?:\d{1,3}P)?|SMD-\d{1,3}|[DS]IP|AXIAL|RADIAL"
    r"|MODULE|NONSTANDARD|CUSTOM|OTHER|NONE|NA|未知|辅料|模块|螺栓安装|客户邮寄"
)
# A spreadsheet drops the leading zero of these chip sizes.
_TRUNCATED_CHIP_SIZES = ("201", "402", "603", "805")
_LOWER_CASE_SYMBOL = re.compile(r"(?<=\d)(?:MM|MIL|X(?=[\dL]))")


def normalize_package(text: str) -> str | None:
    """The canonical name of the package `text`, or None if `text` names no particular package."""
    if is_placeholder(text):
        return None
    if package := parse_package(f"0{text}" if text in _TRUNCATED_CHIP_SIZES else text):
        return package
    text = _normalize_text(text)
    for name, pattern in _MOUNTING_NAMES.items():
        text = re.sub(pattern, name, text)
    text = _DIMENSIONS_PREFIX.sub(r"\1,", text.replace(" ", "").replace("_", "-"))
    if _UNSPECIFIC.fullmatch(text):
        return None
    return parse_package(text) or _LOWER_CASE_SYMBOL.sub(lambda match: match[0].lower(), text)


def parse_package(text: str) -> str | None:
    """As `normalize_package`, but None unless `text` is a standard package name. For free text."""
    if len(text) > _MAX_NAME_LENGTH:
        return None
    text = _normalize_text(text)
    return parse_sized_package(text) or parse_discrete_package(text) or parse_ic_package(text)


def _normalize_text(text: str) -> str:
    return _TIMES_SIGN.sub("X", _LIBRARY_PREFIX.sub("", normalize_characters(text).upper()))
