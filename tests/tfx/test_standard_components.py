from pathlib import Path

import pytest
from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies, AnomalyInfo
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from partrec.core import examples as layout
from partrec.core.events import PERSONAL_FIELDS
from partrec.ingest.validation.statistics import TOP_VALUES

COUNTS = ("num_non_missing", "num_missing", "tot_num_values", "min_num_values", "max_num_values")


def read_statistics(node, split):
    file = Path(node["outputs"]["statistics"]["uri"], f"Split-{split}", "FeatureStats.pb")
    [dataset] = DatasetFeatureStatisticsList.FromString(file.read_bytes()).datasets
    return dataset.num_examples, {feature.path.step[0]: feature for feature in dataset.features}


def read_anomalies(node, split):
    file = Path(node["outputs"]["anomalies"]["uri"], f"Split-{split}", "SchemaDiff.pb")
    return Anomalies.FromString(file.read_bytes())


def get_reasons(anomalies):
    return {name: {r.type for r in info.reason} for name, info in anomalies.anomaly_info.items()}


def get_typed_statistics(feature):
    return getattr(feature, feature.WhichOneof("stats"))


@pytest.mark.parametrize(("split", "source"), [("train", layout.TRAIN), ("eval", layout.EVAL)])
def test_statistics_gen_reads_our_examples(first, split, source):
    examples = Path(first["transform"]["outputs"]["examples"]["uri"])
    views = layout.read_histories(examples, source).item_indices
    row_count, features = read_statistics(first["StatisticsGen"], split)
    assert row_count == len(views) > 0
    assert features["component_index"].num_stats.mean == pytest.approx(views.mean())


def test_pusher_pushes_our_model_on_our_blessing(directory, first):
    assert first["Pusher"]["outputs"]["pushed_model"]["properties"]["pushed"] == 1
    [served] = (directory / "served").glob("*/saved_model.pb")
    trained = Path(first["trainer"]["outputs"]["model"]["uri"], "Format-Serving", served.name)
    assert served.read_bytes() == trained.read_bytes()


@pytest.fixture(params=["first", "anomalous"])
def pairs(request, first, second):
    """For each field that has values, our statistics (actual) and TFDV's (expected)."""
    run = first if request.param == "first" else second
    row_count, actual = read_statistics(run["statistics_gen"], "all")
    expected_row_count, expected = read_statistics(run["tfdv_statistics"], request.param)
    assert row_count == expected_row_count > 1_000
    assert {
        name for name in actual if get_typed_statistics(actual[name]).common_stats.num_non_missing
    } == {*expected}
    return {name: (actual[name], expected[name]) for name in expected}


def test_types_and_counts_equal_tfdvs(pairs):
    for name, (actual, expected) in pairs.items():
        assert actual.type == expected.type, name
        for count in COUNTS:
            actual_value, expected_value = (
                getattr(get_typed_statistics(result).common_stats, count)
                for result in (actual, expected)
            )
            assert actual_value == expected_value, (name, count)


def test_numbers_equal_tfdvs(pairs):
    numeric = {name: pair for name, pair in pairs.items() if pair[1].HasField("num_stats")}
    assert {"geoIp_latitude", "searchPosition", "relatedComponent_qualified"} <= numeric.keys()
    for name, (actual, expected) in numeric.items():
        for statistic in ("min", "max", "mean", "std_dev", "num_zeros"):
            value = pytest.approx(getattr(expected.num_stats, statistic), rel=1e-5)  # float32
            assert getattr(actual.num_stats, statistic) == value, (name, statistic)


def test_text_equals_tfdvs(pairs):
    texts = {name for name, pair in pairs.items() if pair[1].HasField("string_stats")}
    for name in texts - {"date", "time"}:
        actual, expected = (result.string_stats for result in pairs[name])
        assert actual.avg_length == pytest.approx(expected.avg_length), name
        is_approximate = expected.unique >= 1_024
        assert actual.unique == pytest.approx(expected.unique, rel=0.1 * is_approximate), name
        if name in (*PERSONAL_FIELDS, "searchId", "refererURL", "componentIds"):
            assert not actual.top_values
        elif expected.unique <= TOP_VALUES:
            actual_value, expected_value = (
                {bucket.label: bucket.sample_count for bucket in result.rank_histogram.buckets}
                for result in (actual, expected)
            )
            assert actual_value == expected_value, name


def test_no_validator_finds_an_anomaly_in_valid_logs(first):
    assert not get_reasons(read_anomalies(first["example_validator"], "all"))
    assert not get_reasons(read_anomalies(first["ExampleValidator"], "all"))
    assert not get_reasons(read_anomalies(first["tfdv_validator"], "first"))


def test_every_validator_finds_the_same_fields_missing(second):
    missing = {"origin", "geoIp_regionName"}
    actual = read_anomalies(second["example_validator"], "all").anomaly_info
    assert {name for name in actual if actual[name].severity == AnomalyInfo.ERROR} == missing
    for node, split in (("ExampleValidator", "all"), ("tfdv_validator", "anomalous")):
        expected = get_reasons(read_anomalies(second[node], split))
        assert expected.keys() == missing
        assert expected["origin"] == {actual["origin"].reason[0].type}


def test_drift_equals_tfdvs(directory, second):
    actual = read_anomalies(second["example_validator"], "all")
    expected = Anomalies.FromString((directory / "drift.pb").read_bytes())
    actual_value, expected_value = (
        {info.path.step[0]: info.drift_measurements[0].value for info in result.drift_skew_info}
        for result in (actual, expected)
    )
    assert len(actual_value) > 20
    assert actual_value == pytest.approx(expected_value)
    for result in (actual, expected):
        drifted = {
            n for n, r in get_reasons(result).items() if AnomalyInfo.COMPARATOR_L_INFTY_HIGH in r
        }
        assert drifted == {"device_os"}
