"""Removing the URL parameters that the settings do not name."""

import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.tabular.dictionary_arrays import to_numpy
from .string_arrays import match_regex, transform_selected
from .text_normalization import NormalizedText, Span, normalize_text

# In RE2 syntax. Matches every normalized text that `filter_text` changes.
EMBEDDED_URL_PREFILTER = r"://|www\.|\?|/(?s:.*)="

_NAME = r"[^=?#&;/]*+="
_VALUE = rf"[^?#&;]*+(?:[?;](?!{_NAME})[^?#&;]*+)*+"
_SIMPLE_PARAMETER = r"^[\w.-]+=[^?#;]*$"
_SIMPLE_MATRIX_PARAMETER = r"^([\w:/.-]*);\w+=[\w.!-]*(\?|$)"
_FRAGMENT_ROUTE = r"(?<=#)!?/[^?#&;=]*+(?!=)"
_MAY_CONTAIN_PARAMETER = re.compile(r"[?=%&\\\x80-\U0010ffff]")
_QUERY_START = re.compile(r"[?#]")
# Decoded text needs more evidence, because part numbers contain # and &.
_DECODED_QUERY_START = re.compile(rf"[?&]{_NAME}")
_DECODED_URL_QUERY_START = re.compile(rf"\?|[#&]{_NAME}")
_URL_START = re.compile(r"^(?:/|www\.)|://")
_URL_EVIDENCE = re.compile(rf"://|^www\.|\?{_NAME}|^/.*(?:\?|[;#]{_NAME})")
_STARTS_WITH_URL = re.compile(r"(?:[a-z]+://|/|www\.)\S*[?#;]", re.IGNORECASE)
_WORD = re.compile(r"(?:[^\s\"<>\\]|\\(?!\"))++")


class UrlParameterFilter:
    """Retains the parameters in `names`, in any letter case, and removes all others from the
    query, the fragment, the path, and the URLs that are nested in those."""

    def __init__(self, names: Iterable[str]) -> None:
        encoded_names = {
            encoded for name in names for encoded in (name, quote(name), quote_plus(name))
        }
        listed_pattern = f"(?i:{'|'.join(map(re.escape, sorted(encoded_names)))})="
        self._retained_parameter = re.compile(
            rf"(&amp;|[?#&;])(?:{listed_pattern}({_VALUE})|{_FRAGMENT_ROUTE})"
        )
        self._unlisted_path_parameter = re.compile(
            rf"(?:[;/&]|^(?=[^/]*$))(?!{listed_pattern}){_NAME}[^;/&]*+"
        )
        self._listed_pattern = listed_pattern
        # In RE2 syntax. Matches only normalized URLs that contain no unlisted parameter.
        self.filtered_url_pattern = rf"^[^?#&=]*(?:[?&]{listed_pattern}[^?#&=]*)*$"

    def prefilter_urls(self, urls: pa.StringArray) -> pa.StringArray:
        """A vectorized first step of `filter_url`, which suffices for most URLs: removes unlisted
        `name=value` parameters that contain no other delimiter."""
        is_unfiltered = ~match_regex(urls, self.filtered_url_pattern)
        return transform_selected(urls, is_unfiltered, self._remove_simple_parameters)

    def _remove_simple_parameters(self, urls: pa.StringArray) -> pa.StringArray:
        has_listed = match_regex(urls, f";{self._listed_pattern}")
        urls = transform_selected(
            urls,
            match_regex(urls, _SIMPLE_MATRIX_PARAMETER) & ~has_listed,
            lambda values: pc.replace_substring_regex(values, _SIMPLE_MATRIX_PARAMETER, r"\1\2"),
        )
        return transform_selected(urls, match_regex(urls, r"^[^?#&]*\?"), self._prefilter_queries)

    def _prefilter_queries(self, urls: pa.StringArray) -> pa.StringArray:
        separated = pc.replace_substring(urls, "?", "?&", max_replacements=1)
        chunk_lists = pc.split_pattern(separated, "&")
        chunks = chunk_lists.flatten()
        is_retained = match_regex(chunks, f"^{self._listed_pattern}")
        is_retained = is_retained | ~match_regex(chunks, _SIMPLE_PARAMETER)
        offsets = np.append(0, np.cumsum(is_retained))[to_numpy(chunk_lists.offsets)]
        retained = pa.ListArray.from_arrays(offsets, chunks.filter(pa.array(is_retained)))
        joined = pc.replace_substring(pc.binary_join(retained, "&"), "?&", "?", max_replacements=1)
        has_query = pa.array(np.diff(offsets) > 1)
        return pc.if_else(has_query, joined, pc.ascii_rtrim(joined, "?"))

    def filter_url(self, url: str) -> str:
        """Redact `url` first, since this splits an escaped address such as jane&#64;host."""
        path_end = _find_start(_QUERY_START, url)
        path = self._unlisted_path_parameter.sub("", url[:path_end])
        chunks = [self._filter_decoded(path, is_path=True)]
        for (start, end), match in self._find_retained_parameters(url, path_end):
            value = match[2] or ""
            name = url[match.end(1) : match.end() - len(value)]
            chunks += url[start:end], name, self._filter_decoded(value)
        return "".join(chunks)

    def filter_text(self, text: str) -> str:
        """Filter each URL in `text`. One that starts `text` may contain spaces."""
        if _STARTS_WITH_URL.match(text) and _URL_EVIDENCE.search(normalize_text(text)):
            return self.filter_url(text)
        return _WORD.sub(self._filter_word, text)

    def _filter_word(self, match: re.Match[str]) -> str:
        word = match[0]
        return self.filter_url(word) if _URL_EVIDENCE.search(normalize_text(word)) else word

    def _filter_decoded(self, source: str, *, is_path: bool = False) -> str:
        """Filter the parameters that appear in `source` once its escapes are decoded."""
        if not _MAY_CONTAIN_PARAMETER.search(source):
            return source
        normalized = NormalizedText(source)
        text = normalized.text
        is_url = is_path or _URL_START.search(text)
        path_end = _find_start(_DECODED_URL_QUERY_START if is_url else _DECODED_QUERY_START, text)
        retained_spans: list[Span] = []
        position = 0
        for match in self._unlisted_path_parameter.finditer(text, 0, path_end) if is_url else ():
            retained_spans.append((position, match.start()))
            position = match.end()
        retained_spans.append((position, path_end))
        for delimiter_span, match in self._find_retained_parameters(text, path_end):
            retained_spans += delimiter_span, (match.end(1), match.end())
        if sum(end - start for start, end in retained_spans) == len(text):
            return source
        return "".join(
            source[slice(*normalized.get_source_span(start, end))]
            for start, end in retained_spans
            if start < end
        )

    def _find_retained_parameters(
        self, url: str, position: int
    ) -> Iterable[tuple[Span, re.Match[str]]]:
        """Each with its delimiter, which is the # or ? of a removed parameter if there is one."""
        for match in self._retained_parameter.finditer(url, position):
            delimiter_end = match.end(1)
            index = url.find("#", position, delimiter_end)
            if index < 0 and url[position] == "?":
                index = position
            yield (index, index + 1) if index >= 0 else match.span(1), match
            position = match.end()


def _find_start(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.search(text)
    return match.start() if match else len(text)
