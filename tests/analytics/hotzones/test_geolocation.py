import pytest

from tests.analytics.hotzones.job_directories import GAZETTEER
from tests.fakes.nominatim import FakeNominatim, serve_http

SHORE, PLAINS = (30.5, -87.5), (39.0, -97.5)
MILL, QUAY = "1 Mill Lane, Köln", "2 Quay & Dock #4, Hull"


@pytest.fixture
def gazetteer(job_directory):
    return "--gazetteer", job_directory.write_lines("counties.txt", GAZETTEER)


def read_locations(job_directory):
    return job_directory.read_rows("places", "latitude", "longitude", "weight")


def test_each_row_is_located_or_rejected_with_reason(job_directory, gazetteer):
    expected_rejections = {
        "91,0,": ("the latitude is not between -90 and 90", "91, 0"),
        "5,-181,": ("the longitude is not between -180 and 180", "5, -181"),
        "0,0,": ("coordinates of 0, 0 stand for an unknown place", "0, 0"),
        "north,5,": ("a coordinate is missing or not a decimal number", "north, 5"),
        ",5,": ("a coordinate is missing or not a decimal number", "5"),
        ",,01000": ("the FIPS code names a state but no county", "01000"),
        ",,99999": ("the FIPS code is not in the gazetteer", "99999"),
        ",,1003.5": ("the FIPS code is malformed", "1003.5"),
        "NA,NA,n/a": ("no place is given", None),
    }
    valid_rows = ["0,0,01003", ",,1003", ",,1003.0", "039.0,−97.5°,01003", '"39,0","-97,5",']
    job_directory.write_lines("t.csv", "Latitude,Longitude,FIPS", *expected_rejections, *valid_rows)
    assert job_directory.run_job("t.csv", *gazetteer)["points"] == len(valid_rows)
    assert read_locations(job_directory) == [(*SHORE, 3), (*PLAINS, 2)]
    assert job_directory.read_rows("unplaced", "reason", "value") == list(
        expected_rejections.values()
    )


@pytest.mark.parametrize(
    ("header", "rows", "options"),
    [
        ("fipsStateCode,fipsCountyCode", ["01,003", "20,169", "00,1003"], ()),
        ("s,c", ["1,3", "20,169", ",3"], ("--fips", "s", "--fips", "c")),
        ("code,x", ["1003,", "20169,", "-1003,"], ("--fips", "code")),
    ],
)
def test_fips_codes_need_no_leading_zeros(job_directory, gazetteer, header, rows, options):
    job_directory.run_job(job_directory.write_lines("t.csv", header, *rows), *gazetteer, *options)
    assert read_locations(job_directory) == [(*SHORE, 1), (*PLAINS, 1)]
    assert job_directory.read_rows("unplaced", "row", "reason") == [
        (3, "the FIPS code is malformed")
    ]


@pytest.mark.parametrize(
    ("lines", "expected_message"),
    [
        (None, "needs a gazetteer"),
        (["fips,name", "1003,Shore"], "lacks codes or coordinates"),
        (["fips,lat,lon", "1003,,"], "no row with a code and coordinates"),
        (["fips,lat,lon", "1003,1,1", "01003,2,2"], "two locations for 01003"),
    ],
)
def test_fips_codes_require_valid_gazetteer(job_directory, lines, expected_message):
    options = ("--gazetteer", job_directory.write_lines("g.csv", *lines)) if lines else ()
    assert expected_message in job_directory.get_error(
        job_directory.write_lines("t.csv", "fips", "1003"), *options, code=1
    )


@pytest.fixture
def nominatim(job_directory):
    """A running fake geocoder, with a table of addresses and a job.toml that refers to both."""
    server = FakeNominatim({MILL: (50.9, 6.9), QUAY: (53.7, -0.3)})
    rows = [f"{MILL},,", f"{QUAY},,", f"{MILL.upper()},,", "Nowhere,,,", "Has coordinates,,1,1"]
    job_directory.write_lines("t.csv", "street,town,lat,lon", *rows)
    with serve_http(server.handle_request) as server.url:
        write_job_settings(job_directory, f'geocoder = "{server.url}"')
        yield server


def write_job_settings(job_directory, *geolocation_lines):
    points = "[points]", 'source = "t.csv"', 'address = ["street", "town"]'
    job_directory.write_lines(
        "job.toml", *points, "[places]", "seconds_between_lookups = 0", *geolocation_lines
    )


JOB = "--settings", "job.toml"


def test_geocoding_is_disabled_by_default(job_directory, nominatim):
    [group] = job_directory.run_job("t.csv", "--address", "street")["unplaced"]
    assert (group["rows"], group["reason"]) == (4, "an address needs a geocoder, and none is set")
    assert not nominatim.requested_addresses


def test_each_address_is_requested_once_across_runs(job_directory, nominatim):
    job_directory.write_lines("t.csv", "street,town", MILL, QUAY, MILL, "Nowhere,", MILL.upper())
    for _ in range(2):
        job_directory.run_job(*JOB)
        assert read_locations(job_directory) == [(50.9, 6.9, 3), (53.7, -0.3, 1)]
        assert job_directory.read_rows("unplaced", "reason", "value") == [
            ("the geocoder does not know the address", "Nowhere")
        ]
    assert nominatim.requested_addresses == [MILL, QUAY, "Nowhere"]


def test_lookups_are_rate_limited(job_directory, nominatim, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("geopy.extra.rate_limiter.default_timer", lambda: clock[-1])
    monkeypatch.setattr("geopy.extra.rate_limiter.sleep", lambda s: clock.append(clock[-1] + s))
    job_directory.run_job(
        "t.csv", "--address", "street", "--address", "town", "--geocoder", nominatim.url
    )
    assert (len(nominatim.requested_addresses), clock) == (3, [0, 1, 2])


def test_outage_preserves_cache_and_is_not_cached(job_directory, nominatim):
    nominatim.statuses += [429, 200, 503, 503, 503]
    error = job_directory.get_error(*JOB, code=1)
    assert "run again" in error and "Quay" not in error
    nominatim.requested_addresses.clear()
    assert job_directory.run_job(*JOB)["points"] == 4
    assert nominatim.requested_addresses == [QUAY, "Nowhere"]


def test_exceeding_max_lookups_fails_before_any_request(job_directory, nominatim):
    write_job_settings(job_directory, f'geocoder = "{nominatim.url}"', "max_lookups = 2")
    assert "3 lookups" in job_directory.get_error(*JOB, code=2)
    assert not nominatim.requested_addresses
