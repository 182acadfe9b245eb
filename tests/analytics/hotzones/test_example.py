"""The example's settings, on synthetic tables in the FEMA, FDIC and Census Bureau formats."""

import io
import json
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.analytics.hotzones.job_directories import GAZETTEER, JobDirectory
from tests.fakes.nominatim import serve_http
from tests.fakes.pipelines import FakeVertexPipelines
from tests.kubeflow.deployments import IMAGE, format_cloud_settings

EXAMPLE = "--settings", Path(__file__).parents[3] / "examples/disaster_hot_zones/hotzones.toml"
DECLARATIONS = [
    "state,incidentType,declarationTitle,incidentBeginDate,fipsStateCode,fipsCountyCode",
    *['AL,Hurricane,"WIND, RAIN",2004-09-13T00:00:00.000Z,01,003'] * 40,
    *["AL,Hurricane,WIND,1979-09-13T00:00:00.000Z,01,097"] * 30,
    *["AK,Earthquake,QUAKE,1964-03-28T00:00:00.000Z,02,020"] * 70,
    "KS,Tornado,STORM,1990-04-01T00:00:00.000Z,20,169",
    "KS,Drought,DRY,1956-06-01T00:00:00.000Z,20,000",
    ",Fire,FIRE,1956-06-01T00:00:00.000Z,20,169",
]
LOCATIONS = [
    '"ADDRESS","CERT","CITY","LATITUDE","LONGITUDE","NAME","RUNDATE","STALP","STCNTY"',
    '"1 Quay",1,"Shore",30.6,-87.6,"Harbour Bank","06/02/2023","AL",1003',
    '"2 Quay",1,"Bay",0,0,"Harbour Bank","06/02/2023","AL",1097',
    '"3 Main",2,"Plains",39.1,-97.4,"Wheat Bank","06/02/2023","KS",20169',
    '"4 Main",3,"North",61.1,-149.1,"Snow Bank","06/02/2023","AK",2020',
]


@pytest.fixture
def downloads():
    """Serves the tables on loopback, and yields the options that point the example at them."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("counties.txt", GAZETTEER)
    files = {
        "/fema.csv": "\n".join(DECLARATIONS).encode(),
        "/fdic.csv": "\r\n".join(LOCATIONS).encode(),
        "/census.zip": archive.getvalue(),
    }
    with serve_http(lambda url, _: (200, files[url.path])) as base_url:
        points_url, sites_url, gazetteer_url = (base_url + path for path in files)
        yield points_url, "--sites", sites_url, "--gazetteer", gazetteer_url


def test_example_finds_banks_in_hot_zones(job_directory, downloads):
    job_directory.run_job(*EXAMPLE, *downloads, "--out", "hotzones")
    assert job_directory.read_rows("zones", "category", "month", "weight") == [("Hurricane", 9, 70)]
    assert job_directory.read_rows("sites", "CITY", "placed_by", "inside") == [
        ("Shore", "coordinates", True),
        ("Bay", "fips", True),
        ("Plains", "coordinates", False),
    ]
    assert job_directory.read_rows("unplaced", "table", "reason")[69:] == [
        ("points", "left out by the where setting"),
        ("points", "the FIPS code names a state but no county"),
        ("points", "state is empty"),
        ("sites", "left out by the where setting"),
    ]


def test_example_is_scheduled_and_its_container_command_runs(
    site, job_directory, downloads, google, bucket
):
    site.write_settings(format_cloud_settings())
    vertex, out = FakeVertexPipelines(google), f"{bucket.uri}/data/hotzones"
    site.check_output("hotzones", *EXAMPLE, *downloads, "--out", out, "--compile", "zones.yaml")
    site.check_output("schedule", "create", "--cron", "0 4 1 1,7 *", "--spec", "zones.yaml")
    [schedule] = json.loads(site.check_output("schedule", "list", "--json"))
    assert schedule["name"] == "disaster-hot-zones" and schedule["cron"].endswith("0 4 1 1,7 *")

    vertex.fire_schedules()
    [run] = vertex.runs
    [task] = run.spec["root"]["dag"]["tasks"].values()
    [container] = (
        executor["container"] for executor in run.spec["deploymentSpec"]["executors"].values()
    )
    assert (container["image"], container["command"]) == (IMAGE, ["partrec", "hotzones"])
    assert not task["cachingOptions"].get("enableCache")
    values = {f"{{{{$.inputs.parameters['{name}']}}}}": v for name, v in run.parameters.items()}
    arguments = [values.get(argument, argument) for argument in container["args"]]
    for _ in range(2):  # the second run overwrites the results of the first
        assert job_directory.run_job(*arguments)["sites_inside"] == 2
    assert len(pq.read_table(io.BytesIO(bucket.get(f"{out}/sites.parquet")))) == 3


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (EXAMPLE, "set out to a URL"),
        ((*EXAMPLE, "--out", "gs://b/x", "--sites", "banks.csv"), "set sites.source to a URL"),
        ((*EXAMPLE, "--out", "gs://b/x"), "set orchestrator.image"),
        (
            (*EXAMPLE, "--out", "gs://b/x", "--sites", "https://me:pw@h/a.csv"),
            "contains a password",
        ),
        ((*EXAMPLE, "--out", "gs://b/x", "--sites", "https://h/a?v=1&X-Signature=f"), "signature"),
        ((*EXAMPLE, "--out", "gs://b/x", "--sites", "https://h/a?keyword=x"), "orchestrator.image"),
        (("--out", "gs://b/x"), "cannot query the warehouse"),
    ],
)
def test_compile_rejects_job_that_cannot_run_in_container(site, options, expected_message):
    assert expected_message in JobDirectory(site.directory).get_error(
        *options, "--compile", "zones.yaml", code=2
    )
    assert not (site.directory / "zones.yaml").exists()
