import msgspec
import pyarrow as pa
import pytest
from tensorflow_metadata.proto.v0 import statistics_pb2

from partrec.ingest.validation.statistics import compute_statistics, merge_statistics
from partrec.ingest.validation.tfmd_protos import serialize_statistics


def create_batch(**columns):
    row_count = len(next(iter(columns.values())))
    arrays = {
        name: pa.array(values)
        for name, values in {**columns, "sourceId": ["a"] * row_count}.items()
    }
    return pa.RecordBatch.from_pydict(
        {n: a.dictionary_encode() if a.type == pa.string() else a for n, a in arrays.items()}
    )


def test_statistics_match_known_values():
    batch = create_batch(origin=["ab", "ab", "cdefg", None], searchPosition=[0, 2, 4, None])
    message = statistics_pb2.DatasetFeatureStatisticsList.FromString(
        serialize_statistics(compute_statistics(batch, ()))
    )
    origin, position = message.datasets[0].features
    assert message.datasets[0].num_examples == 4
    texts, numbers = origin.string_stats, position.num_stats
    assert (texts.unique, texts.avg_length, texts.common_stats.num_missing) == (2, 3, 1)
    assert [(top.value, top.frequency) for top in texts.top_values] == [("ab", 2), ("cdefg", 1)]
    assert (numbers.min, numbers.max, numbers.mean, numbers.num_zeros) == (0, 4, 2, 1)
    assert numbers.std_dev == pytest.approx((8 / 3) ** 0.5)


def test_merged_days_equal_a_single_pass():
    def create_events(numbers):
        return create_batch(
            ip=[f"address {n % 7000}" for n in numbers],
            origin=[f"origin {n % 9}" if n % 4 else None for n in numbers],
            searchPosition=[n % 11 for n in numbers],
        )

    daily_statistics = [
        compute_statistics(create_events(range(start, start + 3000)), ["ip"])
        for start in range(0, 9000, 3000)
    ]
    assert merge_statistics(daily_statistics) == compute_statistics(
        create_events(range(9000)), ["ip"]
    )


def test_serialized_size_does_not_grow_with_the_distinct_count():
    def compute_id_statistics(count):
        chunks = (range(start, start + 5000) for start in range(0, count, 5000))
        return merge_statistics(
            compute_statistics(create_batch(origin=[f"{n:09d}" for n in chunk]), ())
            for chunk in chunks
        )

    small, large = compute_id_statistics(5000), compute_id_statistics(300_000)
    assert large.fields["origin"].distinct_count == pytest.approx(300_000, rel=0.1)
    assert len(msgspec.json.encode(large)) < 1.01 * len(msgspec.json.encode(small))
