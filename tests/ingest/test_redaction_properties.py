import random
import re
from urllib.parse import unquote_to_bytes

import pyarrow as pa
import pytest

from partrec.core.events import EVENT_FIELDS, PERSONAL_FIELDS
from partrec.ingest.privacy.settings import PrivacySettings
from partrec.ingest.privacy.string_arrays import unquote_array
from partrec.ingest.privacy.text_normalization import NormalizedText, normalize_array
from partrec.ingest.privacy.url_parameters import UrlParameterFilter
from tests.ingest.test_text_redaction import deidentify_records
from tests.leaks import decode_text, find_leaks
from tests.workspaces import encode_json_lines

TEXT_FIELDS = [
    name
    for name, type_ in EVENT_FIELDS.items()
    if type_ == pa.string() and name not in PERSONAL_FIELDS
]
PERSON = {
    "user_userId": "Cust-55555x",
    "user_email": "quentin.own@private.example",
    "sessionId": "sessionq59k",
    "jsessionId": "ZX81JSESSION.node7",
    "ip": "198.51.100.223",
}
# Each identifier, with the fragments of it that must not be stored.
IDENTIFIERS = {
    "Cust-55555x": ["55555x"],
    "quentin.own@private.example": ["quentin", "private.example"],
    "sessionq59k": ["q59k"],
    "ZX81JSESSION.node7": ["zx81"],
    "198.51.100.223": ["51.100", "100.223"],
    "198-51-100-223": ["51-100", "100-223"],
    "wilhelmina+rfq+x@elsewhere.example": ["wilhelmina", "elsewhere"],
    "ip-203-0-113-177": ["203-0", "113-177"],
    "ec2_203_0_113_177": ["203_0", "113_177"],
    "2001:db8:85a3::8a2e:370:7334": ["db8:85a3", "370:7334"],
}
FRAGMENTS = [fragment for fragments in IDENTIFIERS.values() for fragment in fragments]
ENCODERS = [
    lambda character: "".join(f"%{byte:02X}" for byte in character.encode()),
    lambda character: f"\\u{ord(character):04x}",
    lambda character: f"&#{ord(character)};",
    lambda character: "&commat;" if character == "@" else f"&#x{ord(character):X};",
    lambda character: chr(ord(character) + 0xFEE0) if "!" <= character <= "~" else character,
]


def encode_randomly(text, rng):
    """Random letter case and zero-width characters, under up to three layers of escapes."""
    text = "".join(
        rng.choice([character.lower(), character.upper()])
        + rng.choices(["", "\u200b", "\u2060"], [20, 1, 1])[0]
        for character in text
    )
    for encode in rng.choices(ENCODERS, k=rng.randrange(4)):
        include_letters = rng.random() < 0.2
        text = "".join(
            encode(character) if include_letters or not character.isalnum() else character
            for character in text
        )
    return text


def generate_records_with_identifiers(seed):
    """Yields a field name and a record that has one identifier in that field."""
    rng = random.Random(seed)
    for name in [*TEXT_FIELDS, *["refererURL", "note"] * 5]:
        for identifier in IDENTIFIERS:
            text = f"relay {encode_randomly(identifier, rng)} 5V"
            if name == "refererURL":
                text = rng.choice(["/s?a=1&q={}&b=2", "/{}/s?a=1", "/s#q={}"]).format(text)
            yield name, {"date": "2023-05-15", "eventType": "compare", **PERSON, name: text}


@pytest.mark.parametrize("seed", range(3))
def test_encoded_identifiers_are_redacted_from_every_field(seed):
    names, records = zip(*generate_records_with_identifiers(seed), strict=True)
    rows = deidentify_records(*records, privacy=PrivacySettings(keep=("note",)))
    for name, record, row in zip(names, records, rows, strict=True):
        assert any(fragment in decode_text(record[name]) for fragment in FRAGMENTS)
        stored = decode_text(f"{row[name]} {row['searchText']}")
        assert not [fragment for fragment in FRAGMENTS if fragment in stored], record[name]
        # A key is replaced or split, and the # of an entity starts a URL's fragment.
        is_key = name in ("searchId", "recommendationId", "componentIds")
        if not is_key and not (name == "refererURL" and "&#" in record[name]):
            assert re.search(r"relay .* 5V", row[name]), record[name]


def test_no_stored_file_contains_an_injected_identifier(site):
    rng = random.Random(0)
    records = [record for _, record in generate_records_with_identifiers(3)]
    for identifier in IDENTIFIERS:
        unknown_field = {encode_randomly(identifier, rng): 1}
        records.append({"date": "2023-05-15", **PERSON, "byVisitor": unknown_field})
    records = [record | {"searchPosition": index} for index, record in enumerate(records)]
    for index, name in enumerate(["wilhelmina%40elsewhere.example", "ip-203-0-113-177"]):
        site.write_log(f"{name}/2023-05-15.json", encode_json_lines(records[index::2]))
    output = site.check_output("run", "--until", "warehouse_loader")
    assert f"{len(records)} loaded" in output
    (site.directory / "data" / "output.txt").write_text(output)
    # Shorter fragments would occur by chance in pseudonyms.
    fragments = [fragment for fragment in FRAGMENTS if len(fragment) > 5]
    assert {fragment for fragment, _ in find_leaks(site.directory / "logs", fragments)} == {
        *fragments
    }
    assert not find_leaks(site.directory / "data", fragments)


def generate_texts(chunks, count=3000):
    rng = random.Random(0)
    return ["".join(rng.choices(chunks, k=rng.randrange(10))) for _ in range(count)]


def test_vectorized_decoding_equals_scalar_decoding():
    texts = generate_texts(r"% %25 %40 %C3 %BC %e2%80%8b 4 0 A \u0040 &#64; &amp; é ＠ ß".split())
    array = pa.array(["%41", *texts])[1:]
    assert unquote_array(array).to_pylist() == list(map(unquote_to_bytes, texts))
    assert normalize_array(array).to_pylist() == [NormalizedText(text).text for text in texts]


def test_the_url_prefilter_does_not_change_the_result():
    urls = generate_texts(["/s", "?", "&", "#", ";", "?q=", "&q=", "&a=", "?a=", ";a=", "x", "%20"])
    url_filter = UrlParameterFilter(["q"])
    prefiltered = url_filter.prefilter_urls(pa.array(urls)).to_pylist()
    assert sum(url != result for url, result in zip(urls, prefiltered, strict=True)) > 300
    for url, result in zip(urls, prefiltered, strict=True):
        expected = url_filter.filter_url(url)
        assert "a=" not in expected.replace("q=a=", ""), url
        assert url_filter.filter_url(result) == expected, url
