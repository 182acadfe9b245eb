"""The catalogue's version and the model's, through full runs."""

import csv
import json
import shutil

import pytest

from partrec.recommender.bundle.registry import Registry
from partrec.samples.generate import generate
from partrec.serving import Recommender
from tests.workspaces import Workspace


@pytest.fixture
def site(trained, tmp_path):
    return Workspace(shutil.copytree(trained, tmp_path / "site"))


def add_day(site, day):
    generate(
        site.directory, parts=600, events=6_000, days=6, servers=2, catalogue=None, only_days=[day]
    )


def get_prediction(site, *arguments):
    return json.loads(site.check_output("recommend", "--json", *arguments))


def replace_part(site, new_id):
    """Replace the most popular part's id with `new_id`, and return the withdrawn id."""
    old_id = get_prediction(site)["components"][0]["componentId"]
    path = site.directory / "catalogue.csv"
    rows = list(csv.DictReader(path.read_text().splitlines()))
    next(row for row in rows if row["componentId"] == old_id)["componentId"] = new_id
    with path.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return old_id


def test_a_withdrawal_survives_a_rollback_and_no_run_undoes_the_rollback(site):
    first_version = get_prediction(site)["model_version"]
    withdrawn_id = replace_part(site, "added-1")
    add_day(site, 6)
    site.check_output("run")
    assert get_prediction(site)["model_version"] != first_version

    site.check_output("rollback")
    assert get_prediction(site)["model_version"] == first_version
    assert withdrawn_id not in [
        c["componentId"] for c in get_prediction(site, "--k", 600)["components"]
    ]
    site.check_output("run")
    assert "added-1" in Recommender.load(Registry(site.settings.paths.registry).get_live_uri())

    withdrawn_id = replace_part(site, "added-2")
    assert "this model was rolled back" in site.check_output("run")
    model = Recommender.load(site.directory)
    assert (model.info.version, withdrawn_id in model, "added-2" in model) == (
        first_version,
        False,
        True,
    )

    site.check_output("run", "--no-cache")
    assert get_prediction(site)["model_version"] != first_version


def test_a_withdrawal_applies_while_the_gate_rejects_the_model(site):
    version = get_prediction(site)["model_version"]
    withdrawn_id = replace_part(site, "added")
    site.write_settings("training.learning_rate = 1e-9\ntraining.dimensions = 2")
    add_day(site, 6)
    assert site.run_command("run").code == 3
    model = Recommender.load(site.directory)
    assert (model.info.version, withdrawn_id in model, "added" in model) == (version, False, True)
