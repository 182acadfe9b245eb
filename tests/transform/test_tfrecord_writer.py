from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
import tensorflow as tf

from partrec.core import examples as layout
from partrec.core.errors import DataError
from partrec.pipeline.artifact_properties import read_artifact_properties
from partrec.transform import tfrecord_writer
from tests.workspaces import make_events


def read_examples(directory):
    """Uses TensorFlow's reader, which checks the framing and its checksums."""
    records = tf.data.TFRecordDataset(sorted(map(str, directory.iterdir())), "GZIP")
    return [
        {name: get_feature_value(feature) for name, feature in example.features.feature.items()}
        for example in map(tf.train.Example.FromString, records.as_numpy_iterator())
    ]


def get_feature_value(feature):
    values = list(getattr(feature, feature.WhichOneof("kind")).value)
    return values[0] if len(values) == 1 else values


INTEGERS = [0, 1, 127, 128, 16_383, 16_384, 2**35, 2**63 - 1, -1, -(2**63)]
TEXTS = ["", "München", "a\0b", "x" * 127, "x" * 128, "x" * 20_000]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array(INTEGERS), INTEGERS),
        (pa.array([-5, None, 300], pa.int32()), [-5, None, 300]),
        (pa.array([True, False, None]), [1, 0, None]),
        (pa.array([0.5, None, -1e300, 0.1]), [0.5, None, float("-inf"), pytest.approx(0.1)]),
        (pa.array(TEXTS), [text.encode() for text in TEXTS]),
        (pa.array(["a", None, "b", "a"]).dictionary_encode()[1:], [None, b"b", b"a"]),
        (pa.array([datetime(1970, 1, 1, 0, 0, 2, tzinfo=UTC)]), [2_000_000]),
        (pa.array([date(2023, 5, 15)]), [b"2023-05-15"]),
        (pa.array([Decimal("2.5")]), [2.5]),
        (pa.array([b"\xff"]), [b"\xff"]),
        (pa.array([[9], [1, None, 300], None, [], [-1, 2]])[1:], [[1, 300], None, [], [-1, 2]]),
        (pa.array([["rad", "hard"], None, ["", "x"]]), [[b"rad", b"hard"], None, [b"", b"x"]]),
        (pa.array([[0.5, 2.0]]), [[0.5, 2.0]]),
        *(
            (pa.nulls(2, data_type), [None, None])
            for data_type in ("string", "int64", "double", "null")
        ),
    ],
)
def test_tensorflow_reads_back_every_value_and_no_feature_for_a_null(tmp_path, column, expected):
    tfrecord_writer.write_records([pa.record_batch([column], ["año"])], tmp_path)
    assert read_examples(tmp_path) == [
        {} if value is None else {"año": value} for value in expected
    ]


@pytest.mark.parametrize("value", [{"a": 1}, [[1]]])
def test_nested_column_is_rejected_by_name(tmp_path, value):
    with pytest.raises(DataError, match="cannot hold the column nested"):
        tfrecord_writer.write_records([pa.record_batch([pa.array([value])], ["nested"])], tmp_path)


def test_batches_are_sharded_and_a_retry_writes_no_duplicates(tmp_path):
    batches = pa.table({"n": range(140), "text": [str(n) for n in range(140)]}).to_batches(2)
    for _ in range(2):
        tfrecord_writer.write_records(batches, tmp_path)
    assert len(list(tmp_path.iterdir())) == 3
    assert read_examples(tmp_path) == [{"n": n, "text": b"%d" % n} for n in range(140)]


def run_transform(site, settings):
    site.write_log("web.json", make_events(100))
    site.write_settings(f"[transform]\n{settings}")
    site.check_output("run", "--until", "transform")
    return site.get_artifact_path("transform", "examples")


def test_each_tfrecord_split_equals_the_histories(site):
    directory = run_transform(site, "tf_examples = true")
    assert (
        read_artifact_properties("examples", str(directory))["split_names"] == '["eval", "train"]'
    )
    for name, source in (("train", layout.TRAIN), ("eval", layout.EVAL)):
        rows = sorted(read_examples(directory / f"Split-{name}"), key=lambda row: row["position"])
        rows.sort(key=lambda row: row["visitor_index"])
        histories = layout.read_histories(directory, source)
        assert [row["component_index"] for row in rows] == histories.item_indices.tolist()
        assert [row["timestamp"] for row in rows] == histories.times.tolist()
        assert {row["geoIp_city"] for row in rows} == {"München".encode()}


def test_split_names_is_empty_without_tfrecords(site):
    assert read_artifact_properties("examples", str(run_transform(site, "")))["split_names"] == "[]"
