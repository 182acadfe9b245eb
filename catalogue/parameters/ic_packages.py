"""Packages that are named by a family and a pin count, such as `SOIC-8` and `32-QFN (5x5)`."""

import math
import re
from typing import NamedTuple


class _Standard(NamedTuple):
    """The body width and pitch, in mm, that a name without them has, for `pin_counts`."""

    pin_counts: range
    width: float
    pitch: float


# Families whose body width tells their variants apart. The others are told apart by body size.
_STANDARDS = {
    "SOIC": (_Standard(range(17), 3.9, 1.27), _Standard(range(17, 33), 7.5, 1.27)),
    "SOP": (_Standard(range(0), 0, 1.27),),  # the bare name is used for several widths
    "SSOP": (_Standard(range(0), 0, 0.65),),
    "TSSOP": (_Standard(range(29), 4.4, 0.65),),
    "MSOP": (_Standard(range(9), 3.0, 0.65), _Standard(range(9, 17), 3.0, 0.5)),
    "DIP": (_Standard(range(21), 7.62, 2.54),),
}
_FAMILY_ALIASES = {"SO": "SOIC", "PDIP": "DIP", "DIL": "DIP"}
_NOMINAL_WIDTHS = {150: 3.9, 154: 3.9, 173: 4.4, 208: 5.3, 209: 5.3, 300: 7.5, 600: 15.24}  # mil
_WIDTH_TOLERANCE = 0.15  # mm
_PITCHES = (0.4, 0.5, 0.65, 0.8, 1.27)
_MAX_PITCH = 2.54  # a greater length, as in `SOIC-16-5.6mm`, is the body's width
# The number of sides that have pins, and the length of a side that pins do not occupy.
_PIN_LAYOUTS = {"QFN": (4, 1.0), "QFP": (4, 0.6), "DFN": (2, -0.1), "SON": (2, -0.1)}

_FAMILY = r"SO|SOIC|SOJ|DIL|[A-Z]{0,3}(?:SOP|DIP|SIP|QFN|DFN|QFP|SON|BGA|LGA|LCC|CSP)"
_NAME = re.compile(
    rf"(?:(?P<family>{_FAMILY})[-_ ]?(?P<pins>\d{{1,3}})(?![\d.X])(?:L|(?P<wide>W))?(?![A-Z])"
    rf"|(?P<first_pins>\d{{1,3}})[- ]?(?P<last_family>{_FAMILY})(?![A-Z]))(?P<details>.*)"
)
_NUMBER = r"\d{1,2}(?:\.\d{1,3})?"
_DETAIL = re.compile(
    rf"(?P<ignored>LAYOUTBORDER\dX\dY|THERMALVIAS|HANDSOLDER(?:ING)?|LS{_NUMBER}|[BT][LR]\b"
    rf'|[\d.]+"|WIDTH|[-_,() ])'
    rf"|(?P<pad>(?<=_)EP{_NUMBER}X{_NUMBER}MM|1?EP|EXPOSED PAD)"
    rf"|L?(?P<size>{_NUMBER}(?:X|-W){_NUMBER})(?:X(?P<size_pitch>{_NUMBER})P|MM)?"
    r"|(?P<mils>\d{3})MIL"
    rf"|P(?P<pitch>{_NUMBER})(?:MM)?"
    rf"|W(?P<width>{_NUMBER})MM|(?P<length>{_NUMBER})MM"
    r"|(?P<unknown>.)"
)


def parse_ic_package(text: str) -> str | None:
    """The canonical name of upper-case `text`, or None if any of it is not understood."""
    if not (match := _NAME.fullmatch(text)):
        return None
    family = match["family"] or match["last_family"]
    family = _FAMILY_ALIASES.get(family, family)
    pin_count = int(match["pins"] or match["first_pins"])
    details = {
        key: value
        for detail in _DETAIL.finditer(match["details"])
        for key, value in detail.groupdict().items()
        if value
    }
    if "unknown" in details or (match["wide"] and family != "SOIC"):
        return None
    if match["wide"]:
        details.setdefault("mils", "300")
    size = [float(number) for number in re.findall(_NUMBER, details.get("size", ""))]
    pad = "-EP" if "pad" in details else ""
    pitch = float(details.get("pitch") or details.get("size_pitch") or 0)
    if family in _STANDARDS:
        return _format_dual_row(family, pin_count, pad, size, pitch, details)
    if details.keys() & {"mils", "length", "width"}:
        return None
    body = "x".join(f"{length:g}" for length in sorted(size))
    name = f"{family}-{pin_count}{pad}" + (f"({body})" if body else "")
    return _append_pitch(name, pitch, _infer_pitch(family, pin_count, min(size, default=0)))


def _infer_pitch(family: str, pin_count: int, side_length: float) -> float:
    """The pitch that a name without one has: the largest that fits. 0 for a grid array."""
    side_count, margin = _PIN_LAYOUTS.get(family[-3:], (1, math.inf))
    max_pitch = (side_length - margin) * side_count / max(pin_count, 1)
    return max((pitch for pitch in _PITCHES if pitch <= max_pitch + 1e-6), default=0)


def _append_pitch(name: str, pitch: float, standard_pitch: float) -> str:
    return name if pitch in (0, standard_pitch) else f"{name}-P{pitch:g}mm"


def _format_dual_row(
    family: str, pin_count: int, pad: str, size: list[float], pitch: float, details: dict[str, str]
) -> str:
    """Append only the width and pitch that differ from the family's standard."""
    length = float(details.get("length", 0))
    if 0 < length <= _MAX_PITCH:
        pitch, length = length, 0
    width = float(details.get("width", length))
    widths = [width] if width else size
    if "-W" in details.get("size", ""):  # L4.9-W3.9
        widths = widths[1:]
    if mils := int(details.get("mils", 0)):
        widths = [_NOMINAL_WIDTHS.get(mils, round(mils * 0.0254, 1))]
    if family == "SOP" and _has_width(widths, 3.9) and pitch in (0, 1.27):
        family = "SOIC"
    standards = _STANDARDS[family]
    standard = next((s for s in standards if pin_count in s.pin_counts), None)
    name = f"{family}-{pin_count}{pad}"
    if widths and not (standard and _has_width(widths, standard.width)):
        nominal = (width for width in _NOMINAL_WIDTHS.values() if _has_width(widths[:1], width))
        name += f"-W{next(nominal, widths[0]):g}mm"
    return _append_pitch(name, pitch, (standard or standards[0]).pitch)


def _has_width(widths: list[float], expected: float) -> bool:
    return any(abs(width - expected) <= _WIDTH_TOLERANCE for width in widths)
