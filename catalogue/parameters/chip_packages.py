"""Packages that are named by their size: chips, tantalum cases, cans and crystals."""

import re

_METRIC_SIZES = dict(  # metric: imperial
    pair.split(":")
    for pair in """
    0201:008004 0402:01005 0603:0201 1005:0402 1220:0508 1608:0603 1632:0612 2012:0805 2016:0806
    2520:1008 3216:1206 3225:1210 4516:1806 4520:1808 4532:1812 5025:2010 5750:2220 5763:2225
    6332:2512 6432:2512
    """.split()
)
# A bare size is imperial, except for these, which are metric only. 1005 is both.
_BARE_METRIC_SIZES = ("1608", "2012", "3216")
_IMPERIAL_SIZES = {*_METRIC_SIZES.values(), "2920", "2917"}
_TANTALUM_HEIGHTS = {"A-3216": "18", "B-3528": "21", "C-6032": "28", "D-7343": "31", "E-7343": "43"}

_CHIP = re.compile(
    r"(?:(?:R|C|L|D|F|FB|LED|RES|CAP|IND|FUSE|INDUCTOR|SMD|CHIP|EIA)[-_ ]?)?"
    r"(?P<size>\d{4}|01005|008004)(?:[-_ ]?(?:SMD|SMT|2P|INCH|IMPERIAL))?"
    r"(?:[-_ ,/]* ?[(\[]?(?P<metric>\d{4})[-_ ]?(?P<is_metric>METRIC)?[)\]]?)?"
    r"(?:_PAD[\d.X]+MM)?(?:_HANDSOLDER(?:ING)?)?"
)
_METRIC_CHIP = re.compile(r"(\d{4})[-_ ]?\(?(?:METRIC|M|MM)\)?|METRIC[-_ ]?(\d{4})")
_WIDE_CHIP = re.compile(r"WIDE \d{4} \(\d{4} METRIC\), (\d{4})")  # Digi-Key's reversed geometry
_TANTALUM = re.compile(
    r"CASE[-_ ](?P<case>[A-Z])[-_ ](?P<size>\d{4})(?:-(?P<height>\d+))?(?:\(MM\))?"
)
_KICAD_TANTALUM = re.compile(
    r"CP_EIA-(?P<size>\d{4})-(?P<height>\d+)_[A-Z]+-(?P<case>[A-Z])(?:_.*)?"
)
_CAN = re.compile(r"(?:SMD-ECAP-|CP_ELEC_|SMD[-,]D)([\d.]+)XL?([\d.]+)(?:MM)?")
_CRYSTAL = re.compile(r"(?:(?:CRYSTAL|OSCILLATOR)_)?SMD[-_]?(\d{4})[-_](\d+)P(?:IN)?(?:_.*)?")


def parse_sized_package(text: str) -> str | None:
    """The canonical name of upper-case `text`, or None if it is not such a package."""
    if match := _METRIC_CHIP.fullmatch(text):
        return _METRIC_SIZES.get(match[1] or match[2])
    if match := _WIDE_CHIP.fullmatch(text):
        return match[1]
    if match := _CHIP.fullmatch(text):
        return _resolve_chip_size(match)
    if match := _TANTALUM.fullmatch(text) or _KICAD_TANTALUM.fullmatch(text):
        case = f"{match['case']}-{match['size']}"
        is_standard = match["height"] in (None, _TANTALUM_HEIGHTS.get(case))
        return f"CASE-{case}" if is_standard else f"CASE-{case}-{match['height']}"
    if match := _CAN.fullmatch(text):
        diameter, length = (size.removesuffix(".0") for size in match.groups())
        return f"SMD,D{diameter}xL{length}mm"
    if match := _CRYSTAL.fullmatch(text):
        return f"SMD{match[1]}-{match[2]}P"
    return None


def _resolve_chip_size(match: re.Match[str]) -> str | None:
    size, metric = match["size"], match["metric"]
    if metric:
        if _METRIC_SIZES.get(size) == metric:  # `1608 (0603)`
            return metric
        return size if match["is_metric"] or _METRIC_SIZES.get(metric) == size else None
    if size in _BARE_METRIC_SIZES:
        return _METRIC_SIZES[size]
    return size if size in _IMPERIAL_SIZES else None
