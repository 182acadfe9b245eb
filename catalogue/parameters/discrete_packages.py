"""The outlines of diodes and transistors, which JEDEC, JEITA and makers each name differently."""

import re

# Each line has a canonical name, then its aliases. An outline with another pin count is distinct.
_ALIASES = """
SOT-23 SOT-23-3 TO-236 TO-236-3 TO-236AB
SOT-23-3L
SOT-23-5 SOT-23-5L SOT-25 SOT-25-5 SOT-753 SC-74A SC-74A-5
SOT-23-6 SOT-23-6L SOT-26 SOT-26-6 SOT-457 SC-74 SC-74-6
SOT-23-8 SOT-23-8L SOT-28
TSOT-23 TSOT-23-3
TSOT-23-5 TSOT-23-5L TSOT-25 TSOT-5
TSOT-23-6 TSOT-23-6L TSOT-26 TSOT-6
SC-59 SC-59-3 SOT-346
SOT-323 SOT-323-3 SOT-323-3L SC-70 SC-70-3
SOT-343 SOT-343-4 SC-70-4
SOT-353 SOT-353-5 SOT-323-5 SC-70-5 SC-70-5L SC-88A SC-88A-5
SOT-363 SOT-363-6 SOT-323-6 SC-70-6 SC-70-6L SC-88 SC-88-6
SOT-416 SC-75 SC-75-3
SOT-523 SOT-523-3
SOT-553 SOT-553-5
SOT-563 SOT-563-6 SOT-666 SOT-666-6
SOT-723 SOT-723-3
SOT-883 SOT-883-3 SC-101 DFN1006-3 DFN1006-3L
SOT-143 SOT-143-4 SOT-143B TO-253-4 TO-253AA
SOT-89 SOT-89-3 SOT-89-3L TO-243 TO-243AA SC-62
SOT-223 SOT-223-3 SOT-223-3L SOT-223-4 TO-261 TO-261-4 TO-261AA SC-73
SOT-227 SOT-227-4 SOT-227B SOT-227B-4
SOD-123 SOD-123-2
SOD-323 SOD-323-2 SC-76
SOD-323F SC-90
SOD-523 SOD-523-2 SC-79 SC-79-2
SOD-882 DFN1006-2 DFN1006-2L
SOD-80 SOD-80C MINIMELF LL-34 DO-213AC
DO-213AB LL-41
SMA DO-214AC SMAJ
SMB DO-214AA SMBJ
SMC DO-214AB SMCJ SMLJ
SMBG DO-215AA
SMCG DO-215AB SMLG
SMF DO-219AB
DO-4 DO-203AA
DO-5 DO-203AB
DO-7 DO-204AA
DO-13 DO-202AA
DO-15 DO-204AC
DO-27 DO-201AA
DO-35 DO-204AH SOD-27
DO-41 DO-204AL
TO-3 TO-204AA
TO-18 TO-18-3 TO-206AA
TO-39 TO-39-3 TO-205AD
TO-92 TO-92-3 TO-92-3L TO-226 TO-226-3 TO-226AA
TO-126 TO-126-3 TO-225AA TO-225-3
TO-220 TO-220-3 TO-220-3L TO-220AB TO-220AB-3
TO-220-2 TO-220-2L TO-220AC TO-220AC-2
TO-220F TO-220F-3 TO-220F-3L TO-220FP TO-220FP-3 ITO-220AB ITO-220AB-3
TO-247 TO-247-3 TO-247-3L
TO-251 TO-251-3 TO-251AA IPAK
TO-252 TO-252-2 TO-252-2L TO-252-3 TO-252-3L TO-252AA DPAK DPAK-3 SC-63 SOT-428
TO-252-5 TO-252-5L DPAK-5
TO-262 TO-262-3 TO-262AA I2PAK
TO-263 TO-263-2 TO-263-2L TO-263-3 TO-263-3L TO-263AB D2PAK D2PAK-3 DDPAK DDPAK-3 SOT-404
TO-263-5 TO-263-5L D2PAK-5 DDPAK-5
TO-263-7 TO-263-7L D2PAK-7 DDPAK-7
"""
_CANONICAL_NAMES = {
    name: line.split()[0] for line in _ALIASES.splitlines() for name in line.split()
}
_OUTLINE = re.compile(r"(T?SOT|SOD|SC|I?TO|DO|LL)[- ]?(\d{1,4}[A-Z]{0,3})(?:[- ](\d{1,2}L?))?")
_SPELLING_VARIANTS = re.compile(r"(?<=^D)-(?=PAK)|(?<=^MINI)[- ](?=MELF)")
_FOOTPRINT_PREFIX = re.compile(r"^(?:D|Q|DIODE)_")
_SEPARATOR = re.compile(r"[,()_/]")
# Remarks of footprint libraries and distributors, which do not change the outline.
_REMARK = re.compile(
    r"|AXIAL|\d LEADS \+ TAB|\d-TSSOP|SOT-23-\d THIN|HANDSOLDER(?:ING)?|TABPIN\d|INLINE|VERTICAL"
    r"|HORIZONTAL|FORMED|LEADS|[ANKC]{3}|[LP]\d[\d.]*(?:MM)?(?:-[A-Z]+[\d.]*)*"
)


def parse_discrete_package(text: str) -> str | None:
    """The canonical name of upper-case `text`, which may list several names of one outline."""
    names = set()
    for fragment in map(str.strip, _SEPARATOR.split(_FOOTPRINT_PREFIX.sub("", text))):
        if name := _parse_name(fragment):
            names.add(name)
        elif not _REMARK.fullmatch(fragment):
            return None
    if "SOT-23" in names:  # Digi-Key lists the wider SC-59 with every SOT-23
        names.discard("SC-59")
    # In `D2PAK(TO-263-5)`, one name adds the pin count. Other disagreements have no resolution.
    longest = max(names, key=len, default=None)
    return longest if longest and names <= {longest, longest.rpartition("-")[0]} else None


def _parse_name(text: str) -> str | None:
    text = _SPELLING_VARIANTS.sub("", text).replace("-3 FULL PACK", "F")
    if match := _OUTLINE.fullmatch(text):
        name = "-".join(filter(None, match.groups()))
        return _CANONICAL_NAMES.get(name, name)
    return _CANONICAL_NAMES.get(text)
