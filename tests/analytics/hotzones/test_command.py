import json
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.analytics.hotzones.job_directories import DEGREE_KM

STORMS = [
    {"lat": 30.125, "lon": -90.125, "day": "1965-09-09", "kind": "Wind", "cost": 2.5},
    {"lat": 30.125, "lon": -90.375, "day": "2008-09-01", "kind": "Wind", "cost": 3.5},
    {"lat": 30.125, "lon": -90.125, "day": "2005-08-29", "kind": "Wind", "cost": 5.0},
    {"lat": 30.125, "lon": -90.125, "day": "2016-08-13", "kind": "Flood", "cost": 7.0},
    {"lat": 45.125, "lon": -70.125, "day": "1998-01-05", "kind": "Ice", "cost": 1.0},
]
WEIGHTED = ("--weight", "cost", "--date", "day")
MONTHLY = (*WEIGHTED, "--category", "kind", "--method", "monthly")
EXPECTED_MONTHLY_ZONES = [("Flood", 8, 7), ("Wind", 9, 6), ("Wind", 8, 5)]


def format_storm_lines(separator=",", format_value=str):
    rows = (separator.join(map(format_value, row.values())) for row in STORMS)
    return [separator.join(STORMS[0]), *rows]


@pytest.fixture
def storms(job_directory):
    return job_directory.write_lines("storms.csv", *format_storm_lines())


@pytest.mark.parametrize(
    ("options", "zones"),
    [
        (WEIGHTED, [(None, None, 18)]),
        ((), []),
        (("--min-weight", 4), [(None, None, 4)]),
        ((*WEIGHTED, "--method", "nearest", "--distance-km", 20), [(None, None, 14.5)]),
        ((*WEIGHTED, "--method", "monthly"), [(None, 8, 12), (None, 9, 6)]),
        ((*WEIGHTED, "--category", "kind"), [("Wind", None, 11), ("Flood", None, 7)]),
        ((*WEIGHTED, "--where", "kind <> 'Flood'"), [(None, None, 11)]),
        (MONTHLY, EXPECTED_MONTHLY_ZONES),
    ],
)
def test_each_method_finds_expected_zones(job_directory, storms, options, zones):
    assert job_directory.run_job(storms, *options)["zones"] == len(zones)
    assert job_directory.read_rows("zones", "category", "month", "weight") == zones


def test_output_files_are_consistent(job_directory, storms):
    assert "Found 3 zones among 5 points." in job_directory.call_command(storms, *MONTHLY).out
    assert job_directory.read_rows(
        "places", "category", "month", "longitude", "weight", "zone"
    ) == [
        ("Flood", 8, -90.125, 7, 1),
        ("Ice", 1, -70.125, 1, None),
        ("Wind", 8, -90.125, 5, 3),
        ("Wind", 9, -90.375, 3.5, 2),
        ("Wind", 9, -90.125, 2.5, 2),
    ]
    features = json.loads((job_directory.path / "hotzones/zones.geojson").read_text())["features"]
    zones = pq.read_table(job_directory.path / "hotzones/zones.parquet").to_pylist()
    assert [feature["properties"] for feature in features] == zones
    min_longitudes = [
        min(x for x, _ in feature["geometry"]["coordinates"][0][0]) for feature in features
    ]
    assert min_longitudes == pytest.approx([-90.645, -90.895, -90.645], abs=0.01)


def format_european(value):
    if isinstance(value, float):
        return str(value).replace(".", ",")
    return f"{date.fromisoformat(value):%d.%m.%Y}" if value[0].isdigit() else value


@pytest.mark.parametrize("table_format", ["spreadsheet", "json", "jsonl", "parquet"])
def test_all_table_formats_produce_same_zones(job_directory, table_format):
    if table_format == "spreadsheet":
        header, *rows = format_storm_lines(";", format_european)
        job_directory.write_lines(
            table_format, "\ufeffStorms;;;;", "", header.upper(), *rows, ";;;;"
        )
    elif table_format == "parquet":
        table = pa.Table.from_pylist(STORMS)
        days = table["day"].cast(pa.timestamp("s")).cast(pa.timestamp("ms", "UTC"))
        table = table.set_column(2, "day", days)
        table = table.set_column(3, "kind", table["kind"].dictionary_encode())
        pq.write_table(table, job_directory.path / table_format, row_group_size=2)
    else:
        job_directory.write_lines(
            table_format, *map(json.dumps, [STORMS] if table_format == "json" else STORMS)
        )
    job_directory.run_job(table_format, *MONTHLY)
    assert job_directory.read_rows("zones", "category", "month", "weight") == EXPECTED_MONTHLY_ZONES


def test_nested_keys_are_flattened_to_columns(job_directory):
    job_directory.write_lines("t.jsonl", '{"at": {"geo": {"y": 5, "x": 6}}}', '{"at": null}')
    job_directory.run_job("t.jsonl", "--latitude", "at.geo.y", "--longitude", "at_geo_x")
    assert job_directory.read_rows("places", "latitude", "longitude") == [(5, 6)]
    assert job_directory.read_rows("unplaced", "row") == [(2,)]


def test_sites_retain_binary_and_list_columns(job_directory, storms):
    sites = {"lat": [1.0], "lon": [2.0], "shape": [b"\xff"], "tags": [["a"]]}
    pq.write_table(pa.table(sites), job_directory.path / "sites.parquet")
    job_directory.run_job(storms, "--sites", "sites.parquet")
    assert job_directory.read_rows("sites", "shape", "tags") == [(b"\xff", ["a"])]
    assert "lists or bytes" in job_directory.get_error(
        "sites.parquet", "--category", "shape", code=1
    )


def test_invalid_value_rejects_only_its_row(job_directory):
    invalid_rows = [
        "1,1,soon,Wind,1",
        "1,1,2020-01-01,,1",
        "1,1,2020-01-01,Wind,lots",
        "1,1,,Wind,-2",
    ]
    job_directory.write_lines(
        "storms.csv", *format_storm_lines(), *invalid_rows, "30.125,-90.125,1 Aug 2020, wind ,0.5"
    )
    job_directory.run_job("storms.csv", *MONTHLY)
    assert job_directory.read_rows("zones", "category", "month", "weight")[1:] == [
        ("Wind", 9, 6),
        ("Wind", 8, 5.5),
    ]
    assert job_directory.read_rows("unplaced", "row", "reason", "value") == [
        (6, "the date is empty or unreadable", "soon"),
        (7, "the category is empty", None),
        (8, "the weight is not a positive number", "lots"),
        (9, "the weight is not a positive number", "-2"),
    ]


@pytest.mark.parametrize("other", ["03/04/2020", "unknown"])
def test_ambiguous_date_requires_date_order(job_directory, other):
    job_directory.write_lines("t.csv", "lat,lon,date", "1,1,01/05/2020", f"9,9,{other}")
    options = "t.csv", "--method", "monthly", "--min-weight", 1
    assert "'01/05/2020' in column 'date'" in job_directory.get_error(*options, code=1)
    for order, month in [("day_first", 5), ("month_first", 1)]:
        job_directory.run_job(*options, "--date-order", order)
        assert job_directory.read_rows("zones", "month", "latitude").count((month, 1)) == 1


def test_timestamp_with_offset_uses_utc_month(job_directory):
    times = "2020-01-31T23:30:00-02:00", "2020-01-31T23:30:00", "2020-03-01T00:30:00+01:00", "soon"
    job_directory.write_lines(
        "t.csv", "lat,lon,date", *(f"{row},1,{time}" for row, time in enumerate(times))
    )
    job_directory.run_job("t.csv", "--method", "monthly")
    assert sorted(job_directory.read_rows("places", "latitude", "month")) == [
        (0, 2),
        (1, 1),
        (2, 2),
    ]


def test_sites_get_nearest_and_containing_zones(job_directory, storms):
    sites = ["Centre,bank,30.125,-90.125", "West,bank,30.125,-90.8", "North,,31.125,-90.125"]
    job_directory.write_lines("sites.csv", "name,Category,lat,lon", *sites, "Lost,bank,,")
    summary = job_directory.run_job(storms, *MONTHLY, "--sites", "sites.csv")
    assert (summary["sites"], summary["sites_inside"]) == (3, 2)
    columns = "name", "site_Category", "category", "zone", "distance_km", "inside", "inside_zones"
    assert job_directory.read_rows("sites", *columns) == [
        ("Centre", "bank", "Flood", 1, 0, True, [1, 2, 3]),
        ("West", "bank", "Wind", 2, pytest.approx(40.875, abs=0.01), True, [2]),
        ("North", None, "Flood", 1, DEGREE_KM, False, []),
    ]
    assert job_directory.read_rows("unplaced", "table", "row", "reason") == [
        ("sites", 4, "no place is given")
    ]


def test_site_is_assigned_across_antimeridian(job_directory):
    job_directory.write_lines("t.csv", "lat,lon", "0,179.9", "0,-179")
    job_directory.write_lines("sites.csv", "y,x", "0,-179.9")
    sites = "--sites", "sites.csv", "--site-latitude", "y", "--site-longitude", "x"
    job_directory.run_job("t.csv", "--min-weight", 1, *sites)
    [(zone, distance)] = job_directory.read_rows("sites", "zone", "distance_km")
    assert job_directory.read_rows("zones", "longitude")[zone - 1] == (179.9,)
    assert distance == pytest.approx(0.2 * DEGREE_KM, abs=0.001)


def test_without_zones_no_site_is_inside(job_directory, storms):
    assert "lower --min-weight" in job_directory.call_command(storms, "--sites", storms).out
    assert set(job_directory.read_rows("sites", "zone", "distance_km", "inside")) == {
        (None, None, False)
    }


def test_job_overwrites_only_previous_results(job_directory, storms):
    job_directory.run_job(storms, "--sites", storms)
    assert "would replace" in job_directory.get_error(
        storms, "--sites", "hotzones/sites.parquet", code=2
    )
    job_directory.run_job(storms)
    assert not (job_directory.path / "hotzones/sites.parquet").exists()

    job_directory.write_lines("sites.parquet", "mine")
    for _ in range(2):
        job_directory.run_job(storms, "--out", ".")
    assert "would replace" in job_directory.get_error(
        storms, "--sites", storms, "--out", ".", code=2
    )
    assert (job_directory.path / "sites.parquet").read_text() == "mine\n"


def test_options_override_settings_file_with_relative_paths(job_directory, storms):
    (job_directory.path / "job").mkdir()
    job_directory.write_lines(
        "job/job.toml", "[points]", 'source = "../storms.csv"', "[zones]", "min_weight = 9"
    )
    assert job_directory.run_job("--settings", "job/job.toml")["zones"] == 0
    job_directory.run_job("--settings", "job/job.toml", "--min-weight", 4)
    assert job_directory.read_rows("zones", "weight", out="job/hotzones") == [(4,)]


@pytest.mark.parametrize(
    ("options", "code", "expected_message"),
    [
        (("--weight", "costs"), 2, "did you mean 'cost'"),
        (("--method", "dbscam"), 2, "did you mean 'dbscan'"),
        (("--method", "monthly"), 2, "no column 'date'"),
        (("--distance-km", 0), 2, "zones.distance_km cannot be"),
        (("--distance-km", "nan"), 2, "zones.distance_km cannot be"),
        (("--where", "kind ="), 2, "points.where failed"),
        (("--where", "cost > 99"), 1, "5 rows: left out by the where setting"),
        (("--query", "SELECT 1"), 2, "both a source and a query"),
        (("--sites", "absent.csv"), 1, "no table at"),
        (("--sites", "names.csv"), 2, "None of the sites' columns (name, town) holds a location"),
        (("--sites", "header.csv"), 1, "has no rows"),
        (("--settings", "absent.toml"), 2, "check the path"),
        (("--settings", "typo.toml"), 2, "did you mean zones.distance_km"),
    ],
)
def test_invalid_input_reports_error_and_writes_nothing(
    job_directory, storms, options, code, expected_message
):
    job_directory.write_lines("names.csv", "name,town", "a,b")
    job_directory.write_lines("header.csv", "lat,lon")
    job_directory.write_lines("typo.toml", "[zones]", "distance = 5")
    assert expected_message in job_directory.get_error(storms, *options, code=code)
    assert not (job_directory.path / "hotzones").exists()
