"""Property tests that compare the reader with the standard library's JSON module."""

import json
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from partrec.ingest.logs import compression
from tests.ingest.reading import read_log

# Biased towards the characters that could cause a misprediction of record starts.
texts = st.text(
    st.sampled_from('{}[]",:\\\n ab') | st.characters(blacklist_categories=["C", "Z"]), max_size=8
)
scalars = st.none() | st.integers(-(10**20), 10**20) | st.booleans() | texts
json_values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
records = st.fixed_dictionaries(
    {"date": st.just("2023-05-15")},
    optional={
        "origin": scalars,
        "geoIp": st.none()
        | st.fixed_dictionaries({}, optional={"city": scalars, "x": json_values}),
        "other": json_values,
    },
)
block_sizes = st.integers(40, 400)


def to_text(value):
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
    return text.strip() or None


def get_expected_values(record):
    return to_text(record.get("origin")), to_text((record.get("geoIp") or {}).get("city"))


def get_actual_values(result):
    return list(zip(result.get_column("origin"), result.get_column("geoIp_city"), strict=True))


@settings(max_examples=120)
@given(
    st.lists(records, max_size=8),
    st.sampled_from([None, 0, 2]),
    st.booleans(),
    st.booleans(),
    block_sizes,
)
def test_any_layout_gives_the_records_that_were_written(
    input_records, indent, ascii_only, is_array, block_bytes
):
    def dump_json(value):
        return json.dumps(value, indent=indent, ensure_ascii=ascii_only)

    text = dump_json(input_records) if is_array else "\n".join(map(dump_json, input_records))
    with patch.object(compression, "BLOCK_BYTES", block_bytes):
        result = read_log(text.encode())
    assert get_actual_values(result) == [get_expected_values(record) for record in input_records]
    assert (result.read_count, result.rejects) == (len(input_records), [])
    json_lines_result = read_log("\n".join(map(json.dumps, input_records)).encode())
    assert result.get_column("eventId") == json_lines_result.get_column("eventId")


@settings(max_examples=120)
@given(
    st.lists(st.tuples(records, st.none() | st.floats(0, 1)), min_size=1, max_size=8), block_sizes
)
def test_truncated_lines_are_rejected_and_complete_lines_are_read(
    records_and_fractions, block_bytes
):
    lines, expected, truncated_lines = [], [], []
    for line_number, (record, fraction) in enumerate(records_and_fractions, 1):
        line = json.dumps(record)
        if fraction is None:
            expected.append(get_expected_values(record))
        else:
            line = line[: 1 + int(fraction * (len(line) - 2))]
            truncated_lines.append(line_number)
        lines.append(line)
    with patch.object(compression, "BLOCK_BYTES", block_bytes):
        result = read_log("\n".join(lines).encode())
    assert get_actual_values(result) == expected
    assert [line for line, _ in result.rejects] == truncated_lines
    assert result.read_count == len(lines)
