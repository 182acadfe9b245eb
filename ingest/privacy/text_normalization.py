"""Decoding escapes and Unicode variants for matching, with a map back to the source text."""

import re
import unicodedata
from bisect import bisect_right
from functools import cached_property, lru_cache
from html.entities import html5
from sys import maxunicode

import pyarrow as pa
import pyarrow.compute as pc

from ...core.tabular.dictionary_arrays import get_bytes, to_numpy
from .string_arrays import match_regex, unquote_array

Span = tuple[int, int]

# Bounds the time for each character. A chain of one escape (%252540) takes a single pass.
MAX_DECODING_PASSES = 32
# The normalized form of text that needs more passes. Redaction replaces such a text entirely.
UNDECODABLE = "\x00undecodable"

# A decoded byte above 0x7F is represented as a surrogate (PEP 383) until its sequence is complete.
_BYTE_OFFSET = 0xDC00
_CONTINUATION = "[\udc80-\udcbf]"
# Starts with a character class, for which `re` has a fast scan; lookbehinds then select a branch.
_ESCAPE = re.compile(
    r"([%\\&\x80-\U0010ffff](?:"
    r"(?<=%)(?:(?:25)*[0-9a-fA-F]{2}|[uU][0-9a-fA-F]{4})"
    r"|(?<=\\)(?<!\\\\)\\*+(?:[uU][0-9a-fA-F]{4}|[xX][0-9a-fA-F]{2}|[/@.])"
    r"|(?<=&)(?:(?:amp;)++|#[0-9]{1,8}(?:;|(?=[a-zA-Z]))|#[xX][0-9a-fA-F]{1,8};|[a-zA-Z0-9]{2,32};)"
    "|(?<=[^\x00-\x7f\ud800-\udfff])"
    "|(?<=[\ud800-\udbff])[\udc00-\udfff]"
    f"|(?<=[\udcc2-\udcdf]){_CONTINUATION}"
    f"|(?<=[\udce0-\udcef]){_CONTINUATION}{{2}}"
    f"|(?<=[\udcf0-\udcf4]){_CONTINUATION}{{3}}"
    "))"
)
# In RE2 syntax. Matches every text that `_ESCAPE` matches.
_MAY_HAVE_ESCAPE = r"%[0-9a-fA-FuU]{2}|\\|&#|&[a-zA-Z0-9]+;|[^\x00-\x7f]"
_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATES_AS_LATIN1 = dict.fromkeys(range(0xD800, 0xE000), " ") | {
    _BYTE_OFFSET + byte: chr(byte) for byte in range(0x80, 0x100)
}
_PUNCTUATION_VARIANTS = {"。": ".", "’": "'", "−": "-"}


class NormalizedText:
    """`text` is `source` in lower case and NFKD, without marks and invisible characters, and with
    percent, backslash and HTML escapes decoded in any nesting."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.text, self._pass_inputs = _decode_text(source)

    def get_source_span(self, start: int, end: int) -> Span:
        """The smallest span of `source` that decodes to `text[start:end]`, which is not empty."""
        last = end - 1
        for offset_map in self._offset_maps:
            start, last = offset_map.get_span(start)[0], offset_map.get_span(last)[1] - 1
        return start, last + 1

    @cached_property
    def _offset_maps(self) -> list["_OffsetMap"]:
        return [_OffsetMap(text) for text in reversed(self._pass_inputs)]


def normalize_text(text: str) -> str:
    return _decode_text(text)[0]


def normalize_array(texts: pa.StringArray) -> pa.StringArray:
    """`normalize_text` of each value in `texts`, which has no nulls."""
    decoded = unquote_array(texts)  # the most common first pass
    lowered = pc.ascii_lower(decoded.view(pa.string()))  # values that are not ASCII are replaced
    data = get_bytes(decoded)[0]
    if data.isascii() and not any(character in data for character in b"%\\#;"):
        return lowered
    mask = pa.array(match_regex(decoded, _MAY_HAVE_ESCAPE))
    normalized = [
        _decode_text(value.decode(errors="surrogateescape"))[0]
        for value in to_numpy(decoded.filter(mask))
    ]
    return pc.replace_with_mask(lowered, mask, pa.array(normalized, pa.string()))


def _decode_text(text: str) -> tuple[str, list[str]]:
    """The normalized text, and the input of each pass that changed it."""
    pass_inputs: list[str] = []
    for _ in range(MAX_DECODING_PASSES):
        chunks = _ESCAPE.split(text)
        chunks[1::2] = map(_decode_escape, chunks[1::2])
        decoded = "".join(chunks)
        if decoded != text:
            pass_inputs.append(text)
        elif not text.isascii() and _SURROGATE.search(text):
            decoded = text.translate(_SURROGATES_AS_LATIN1)
        else:
            return text.lower(), pass_inputs
        text = decoded
    return UNDECODABLE, []


@lru_cache(maxsize=1 << 14)
def _decode_escape(escape: str) -> str:
    if len(escape) == 1:
        return _fold_character(escape)
    if escape[0] == "&":
        return _decode_entity(escape)
    if "\ud800" <= escape[0] <= "\udbff":
        return escape.encode("utf-16", "surrogatepass").decode("utf-16")
    if not escape.isascii():
        return escape.encode(errors="surrogateescape").decode(errors="replace")
    if escape[-1] in "/@.":
        return escape[-1]
    if escape[-5:-4] in ("u", "U"):
        return chr(int(escape[-4:], 16))
    byte = int(escape[-2:], 16)
    return chr(byte if byte < 0x80 else _BYTE_OFFSET + byte)


def _decode_entity(entity: str) -> str:
    name = entity[1:].partition(";")[0]
    if not name.startswith("#"):
        return html5.get(f"{name};", html5.get(f"{name.lower()};", entity))
    code_point = int(name[2:], 16) if name[1] in "xX" else int(name[1:])
    return chr(code_point) if code_point <= maxunicode else " "


def _fold_character(character: str) -> str:
    decomposed = unicodedata.normalize("NFKD", character).casefold()
    if decomposed != character:
        return decomposed
    category = unicodedata.category(character)
    if category == "Cf" or category.startswith("M"):
        return ""
    if category == "Nd":
        return str(unicodedata.digit(character))
    if category == "Pd":
        return "-"
    return character if character.isalnum() else _PUNCTUATION_VARIANTS.get(character, " ")


class _OffsetMap:
    """Maps an index in the output of one decoding pass to a span of its input."""

    def __init__(self, pass_input: str) -> None:
        self._output_starts = [0]
        self._escapes = [(0, 0, 0)]  # output end, input start, input end
        shift = 0
        for match in _ESCAPE.finditer(pass_input):
            output_start = match.start() + shift
            output_end = output_start + len(_decode_escape(match[0]))
            shift = output_end - match.end()
            self._output_starts.append(output_start)
            self._escapes.append((output_end, *match.span()))

    def get_span(self, index: int) -> Span:
        output_end, start, end = self._escapes[bisect_right(self._output_starts, index) - 1]
        if index < output_end:
            return start, end
        start = end + index - output_end
        return start, start + 1
