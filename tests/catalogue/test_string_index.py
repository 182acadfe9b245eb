import pyarrow as pa
import pytest

from partrec.catalogue.string_index import StringIndex


@pytest.mark.parametrize("count", [1, 5, 50_000])
def test_probing_finds_nearly_every_row_and_never_a_wrong_one(tmp_path, count):
    texts = [f"µ{row}" for row in range(count)]
    StringIndex.save(tmp_path, "ids", pa.array(texts, pa.large_string()))
    index = StringIndex(tmp_path, "ids")
    *rows, absent_row = index.probe_rows([*texts, "absent"]).tolist()
    assert absent_row == -1
    assert all(row in (expected, -1) for expected, row in enumerate(rows))
    assert rows.count(-1) <= count // 100


def test_many_strings_are_read_like_few(tmp_path):
    texts = ["Ω" * (row % 3) for row in range(100)]  # the last is empty
    StringIndex.save(tmp_path, "ids", pa.array(texts, pa.large_string()))
    strings = StringIndex(tmp_path, "ids").strings
    assert strings.take(range(99, -1, -1)) == texts[::-1]
    assert strings.take([2, 99]) == ["ΩΩ", ""]


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [([], []), ([["b", "absent"], [None, "B", "a", "b"]], [1, -1, -1, -1, 0, 1])],
)
def test_matching_returns_the_row_of_each_string(tmp_path, chunks, expected):
    StringIndex.save(tmp_path, "ids", pa.array(["a", "b", "c"], pa.large_string()))
    strings = pa.chunked_array(chunks, pa.string())
    assert StringIndex(tmp_path, "ids").match_strings(strings).tolist() == expected
