"""A new catalogue is compared with the previous one before it goes live."""

from pathlib import Path

import pytest

from partrec.catalogue.profile import profile_catalogue
from partrec.warehouse.store import Warehouse
from tests.workspaces import make_events

HEADER = "componentId,maker,krad"
ROWS = [f"{number:04d},Maker {number % 7},{number + 1}" for number in range(200)]


def write_catalogue(site, rows, header=HEADER):
    (site.directory / "catalogue.csv").write_text("\n".join([header, *rows, ""]))


@pytest.fixture
def site(site):
    site.write_settings('catalogue.extra_columns = ["krad"]')
    site.write_log("web-2023-05-15.json", make_events(10))
    write_catalogue(site, ROWS)
    site.load_logs()
    return site


@pytest.mark.parametrize(
    "rows, message",
    [
        (ROWS[:1], "199 of the previous 200 parts are missing"),
        (ROWS[:190], "the last 10 rows"),
        (ROWS[::2], "100 of the previous 200 parts are missing"),
        (["0000,Maker 0,0805", *ROWS[1:]], "krad changed from numbers to text"),
        ([row.replace(row.split(",")[1], "") for row in ROWS], "maker has a value for 0%"),
        (None, "The catalogue file is missing"),
    ],
)
def test_an_anomalous_catalogue_is_rejected_until_it_is_accepted(site, rows, message):
    previous = site.run_query("FROM catalogue")
    write_catalogue(site, rows) if rows else (site.directory / "catalogue.csv").unlink()
    site.write_log("web-2023-05-16.json", make_events(10, "2023-05-16"))
    result = site.run_command("run", "--until", "warehouse_loader")
    assert result.code == 1
    assert message in result.err
    assert "partrec catalogue --accept" in result.err
    assert site.run_query("FROM catalogue") == previous
    assert site.count_rows() == 20

    site.check_output("catalogue", "--accept")
    site.load_logs()
    assert site.count_rows("catalogue") == len(rows or ())


def test_ordinary_changes_pass(site):
    reordered = [row for number, row in enumerate(ROWS) if number % 20][::-1]
    write_catalogue(site, [*reordered, "9000,Maker 9,"])
    site.load_logs()
    assert site.count_rows("catalogue") == 191
    assert "nothing to accept" in site.check_output("catalogue", "--accept")


def test_a_missing_configured_catalogue_does_not_block_events(site):
    site.write_settings('paths.catalogue = "elsewhere.csv"')
    site.write_log("web-2023-05-16.json", make_events(10, "2023-05-16"))
    assert "There is no catalogue at" in site.load_logs_expecting_error()
    assert (site.count_rows("catalogue"), site.count_rows()) == (200, 20)


def test_the_stored_profile_equals_that_of_the_file(site):
    warehouse = Warehouse(site.settings.paths.warehouse)
    stored = warehouse.read_manifest().catalogue
    profile = profile_catalogue(Path(warehouse.get_uri(stored.path)))
    assert profile == (stored.column_digests, stored.present_counts)
    assert (profile.present_counts["maker"], profile.present_counts["style"]) == (200, 0)
