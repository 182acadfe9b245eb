"""An experiment in a running server, on the command line and in a batch."""

import base64
import csv
import json
import uuid
from pathlib import Path

import msgspec
import pytest

from partrec.core import storage
from partrec.recommender.api import Prediction
from partrec.recommender.bundle.erasure import copy_bundle_without_users
from partrec.recommender.bundle.experiments import start_experiment, stop_experiment
from partrec.recommender.bundle.registry import Registry
from partrec.serving import Recommender
from partrec.serving.metrics import Metrics
from partrec.serving.model_watcher import ModelWatcher
from tests.experiments import find_session_id, get_arm, read_version
from tests.recommender.synthetic_catalogue import KEY, USERS
from tests.serving.in_process_app import post_instances, start_app


def describe_arms(model, experiment):
    predictions = (model.predict({"session_id": find_session_id(experiment, arm)}) for arm in "ab")
    return [(get_arm(prediction), prediction.model_version) for prediction in predictions]


def refresh_model(watcher):
    watcher.refresh_model()
    return watcher.current


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_server_follows_the_start_a_push_an_erasure_and_the_stop(
    bundle, later_bundles, tmp_path, is_remote
):
    first, second, third = map(read_version, (bundle, *later_bundles))
    registry = Registry(f"memory://{uuid.uuid4()}" if is_remote else str(tmp_path / "registry"))
    registry.push(bundle)
    registry.push(later_bundles[0])
    watcher = ModelWatcher(registry.uri, KEY, tmp_path, Metrics())
    assert refresh_model(watcher).experiment is None
    experiment = start_experiment(registry, first, 99)
    assert describe_arms(refresh_model(watcher), experiment) == [("1a", second), ("1b", first)]
    registry.push(later_bundles[1], keep=2)
    assert describe_arms(refresh_model(watcher), experiment) == [("1a", third), ("1b", first)]
    assert len(list(tmp_path.glob("downloads/*"))) == 2 * is_remote

    user = next(each for each in USERS if experiment.assign_arm(KEY.pseudonymize(each)) == "b")
    assert watcher.current.predict({"user_id": user}).unknown == []
    registry.erase_users([KEY.pseudonymize(user)])
    prediction = refresh_model(watcher).predict({"user_id": user})
    assert (prediction.model_version, prediction.unknown) == (first, [user])

    stop_experiment(registry)
    assert describe_arms(refresh_model(watcher), experiment) == [("", third)] * 2
    storage.remove(registry.uri)


def test_a_treatment_that_cannot_be_reloaded_is_dropped(bundle, later_bundles, tmp_path, caplog):
    registry = Registry(str(tmp_path / "registry"))
    registry.push(bundle)
    live = registry.push(later_bundles[0]).version
    experiment = start_experiment(registry, "previous", 50)
    watcher = ModelWatcher(registry.uri, KEY, tmp_path, Metrics())
    assert refresh_model(watcher).experiment == experiment
    registry.erase_users([KEY.pseudonymize(USERS[0])])
    Path(registry.find_treatment().location.bundle_uri, "bundle.json").unlink()
    assert describe_arms(refresh_model(watcher), experiment) == [("", live)] * 2
    assert "Cannot load the experiment's model" in caplog.text


def test_every_interface_assigns_the_same_arms(site, bundle, later_bundles, tmp_path):
    Path(site.settings.paths.key).write_bytes(base64.b64encode(KEY.secret))
    registry = Registry(site.settings.paths.registry)
    versions = {"1b": registry.push(bundle).version, "1a": registry.push(later_bundles[0]).version}
    assert "30% of visitors" in site.check_output(*"experiment start previous --percent 30".split())
    experiment = registry.read_state().running_experiment
    instances = [{"session_id": find_session_id(experiment, arm)} for arm in "ab"]
    instances += [{"user_id": USERS[0]}]
    arms = ["1a", "1b", "1" + experiment.assign_arm(KEY.pseudonymize(USERS[0]))]

    def assert_arms(recommendation_ids):
        assert [each.split(".")[:3:2] for each in recommendation_ids] == [
            [versions[arm], arm] for arm in arms
        ]

    assert_arms(
        x.recommendation_id for x in Recommender.load(site.directory).predict_many(instances)
    )
    options = [[f"--{name[:-3]}", value] for each in instances for name, value in each.items()]
    for command in (["recommend"], ["search", "capacitor"]):
        outputs = (site.check_output(*command, *option, "--json") for option in options)
        assert_arms(json.loads(output)["recommendation_id"] for output in outputs)

    with open(site.directory / "in.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, ["session_id", "user_id"])
        writer.writeheader()
        writer.writerows(instances)
    site.check_output("batch", "--input", "in.csv", "--out", "out.csv", "--k", 1)
    rows = csv.DictReader((site.directory / "out.csv").read_text("utf-8-sig").splitlines())
    assert_arms(row["recommendation_id"] for row in rows)

    with start_app(registry.uri, tmp_path) as client:
        assert client.get("/health").json()["experiment"] == 1
        predictions = post_instances(client, *instances).json()["predictions"]
        assert_arms(prediction["recommendation_id"] for prediction in predictions)
        path = f"/v1/models/partrec/versions/{versions['1a']}:predict"
        [pinned] = post_instances(client, instances[1], path=path).json()["predictions"]
        assert get_arm(msgspec.convert(pinned, Prediction)) == ""
        assert pinned["model_version"] == versions["1a"]
    assert "Both arms of experiment 1" in site.check_output("rollback")


def test_an_erasure_deletes_the_download_of_a_stopped_treatment(bundle, later_bundles, tmp_path):
    registry, pseudonyms = Registry(f"memory://{uuid.uuid4()}"), [KEY.pseudonymize(USERS[0])]
    live_uri = str(tmp_path / "without_user")
    copy_bundle_without_users(pseudonyms, str(later_bundles[0]), live_uri)
    registry.push(bundle)
    registry.push(live_uri)
    start_experiment(registry, "previous", 50)
    watcher = ModelWatcher(registry.uri, KEY, tmp_path, Metrics())
    watcher.refresh_model()
    assert len(list(tmp_path.glob("downloads/*"))) == 2
    stop_experiment(registry)
    assert registry.erase_users(pseudonyms).history_count == 1
    watcher.refresh_model()
    assert len(list(tmp_path.glob("downloads/*"))) == 1
    storage.remove(registry.uri)
