"""Detection of telephone numbers in normalized text that also contains part numbers.

A run of digits alone is never a match, because it may be a part number.
"""

import re
from collections.abc import Iterator

from .text_normalization import Span

_SPACE = "[ +]"  # a + is a space in a nested URL
_SEPARATOR = "[ +./-]"
_NEXT_DIGIT = r"(?:[ +./()-]{0,3}\d)"
_AREA_CODE, _EXCHANGE_CODE = r"[2-9][0-8]\d", r"[2-9]\d\d"

_INTERNATIONAL = (
    rf"\(?\+{_SPACE}?(?:1{_NEXT_DIGIT}{{10}}|[2-9]{_NEXT_DIGIT}{{9,14}})"
    rf"|00[1-9]\d{{0,2}}{_SPACE}\(?\d{_NEXT_DIGIT}{{7,12}}"
    r"|00[1-9]\d{0,2}-\d{1,4}-\d{6,8}"
)
_NORTH_AMERICAN = (
    rf"(?:1[ +.-])?{_AREA_CODE}(?:[ +/-]{_EXCHANGE_CODE}[ +-]|\.{_EXCHANGE_CODE}\.)\d{{4}}"
)
_PARENTHESIZED_AREA_CODE = r"(?:[18][ +-]?)?\(\d{2,5}\)[ +-]?\d{3}(?:[ +.-]?\d){3,6}"
_TRUNK_PREFIXED = "|".join(
    [
        rf"0[1-9]\d{{0,3}}(?:{_SPACE}?[/-]{_SPACE}?|{_SPACE})\d{{6,8}}",  # 089 1234567
        r"0[1-9]\d{0,2}[ +/]\d{3,4}[ +-]\d{4}",  # 020 7946 0958
        rf"0[1-9]\d{{2,3}}{_SPACE}\d{{3}}{_SPACE}\d{{3}}",  # 0412 345 678
        rf"0[1-9]\d{{4}}{_SPACE}\d{{5}}",  # 098765 43210
        r"0[1-9]\d?-\d{4}-\d{4}|0[1-9]\d?-\d{3}-\d{4}",  # 03-1234-5678
        rf"0[1-9](?:{_SEPARATOR}\d\d){{4}}",  # 01 23 45 67 89
        rf"0[1-9]\d{{1,2}}[ +/]\d{{2,3}}(?:{_SPACE}\d\d){{2,3}}",  # 044 668 18 00
    ]
)
_MOBILE = rf"1[3-9]\d[ +-]\d{{4}}[ +-]\d{{4}}|[6-9]\d{{4}}{_SPACE}\d{{5}}"  # China, India
_UNLABELED = "|".join(
    [_INTERNATIONAL, _NORTH_AMERICAN, _PARENTHESIZED_AREA_CODE, _TRUNK_PREFIXED, _MOBILE]
)
_LABEL = (
    r"(?:tel|(?:tele|cell)?phone|telefono?|fax|mobile?|whatsapp|call|cell:)"
    rf"(?:{_SPACE}(?:me|us|at|on|no|nr|number)){{0,2}}[ +.:=#]{{0,3}}?"
)
_LABELED_NUMBER = rf"\(?\+?\d{_NEXT_DIGIT}{{6,14}}"

# In RE2 syntax. Matches every text in which `find_phone_numbers` finds a number.
PHONE_PREFILTER = rf"(?:^|[^a-z0-9])(?:{_UNLABELED}|{_LABEL}{_LABELED_NUMBER})"

# "0603 100 470" is a package size and values.
_PACKAGE_SIZES = "01005|0201|0402|0603|0805"
# A number is not one segment of a longer code, as in 5962-206-555-0123.
_PHONE_NUMBER = re.compile(
    rf"(?<![a-z0-9])(?:{_LABEL}({_LABELED_NUMBER})"
    rf"|(?<![a-z0-9][.-])(?!(?:{_PACKAGE_SIZES})\D)"
    rf"({_UNLABELED}))"
    r"(?:(?=(?:x|ext)\.?\d)|(?![a-z0-9]|-[a-z0-9]|\.\d))"
)
# The end of a part number that is typed with spaces: 5935 01 234 5678, 850 10 005 30 001101.
_PRECEDING_NUMBER = re.compile(r"(?<![a-z0-9])\d{1,5}[ +]\Z")
_SHORT_FIRST_GROUP = re.compile(r"00|0\d[ +]")


def find_phone_numbers(text: str) -> Iterator[Span]:
    for match in _PHONE_NUMBER.finditer(text):
        start, end = match.span(1) if match[1] else match.span(2)
        follows_number = _PRECEDING_NUMBER.search(text, max(start - 6, 0), start)
        if not (follows_number and _SHORT_FIRST_GROUP.match(text, start)):
            yield start, end
