import json
import shutil
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest

from partrec.core.event_types import EventType
from partrec.core.examples import Histories
from partrec.evaluation.count_baselines import CountBaselines
from partrec.evaluation.examples import EvalExample
from partrec.recommender.ann.settings import IndexSettings
from partrec.recommender.bundle.registry import Registry
from partrec.samples.generate import generate
from tests.workspaces import Workspace


def test_count_baselines_rank_by_people_and_by_shared_visitors():
    visits = [[0, 1], [0, 1], [0, 1], [0, 2], [0, 2], [3], [3], [3], [3]]
    views = np.concatenate(visits).astype(np.int32)
    offsets = np.cumsum([0, *map(len, visits)])
    histories = Histories(offsets, views, np.zeros(len(views), np.int64), np.zeros(len(views)))
    baselines = CountBaselines(histories, pa.chunked_array([list("abcde")]), np.arange(9), 2)
    examples = [EvalExample(0, None, ["a"], target, {}) for target in "bcde"]
    rankings = baselines.rank_examples(examples, k=3)
    assert rankings["popularity"].ranks.tolist() == [2, 3, 1, np.inf]
    assert rankings["co-views"].ranks.tolist() == [1, 2, np.inf, np.inf]


def test_count_baselines_weigh_two_orders_above_five_views():
    views = np.int32([0, 1] * 5 + [0, 2] * 2)
    zeros, types = np.zeros(14, np.int64), np.int8([0] * 10 + [0, EventType.ORDER] * 2)
    histories = Histories(np.arange(0, 15, 2), views, zeros, zeros, types)
    baselines = CountBaselines(histories, pa.chunked_array([list("abc")]), np.arange(7), 2)
    rankings = baselines.rank_examples([EvalExample(0, None, ["a"], "c", {})], k=3)
    assert rankings["popularity"].ranks.tolist() == [1]


@pytest.fixture(scope="module")
def workspace(trained, tmp_path_factory):
    """Two versions with different settings, and then a day of logs that neither has seen."""
    workspace = Workspace(shutil.copytree(trained, tmp_path_factory.mktemp("backtest") / "site"))
    workspace.write_settings("[index]\ntarget_recall = 0.9\n")
    workspace.check_output("run")
    site = {"parts": 600, "events": 6_000, "days": 6, "servers": 2}
    generate(workspace.directory, **site, catalogue=None, only_days=[6], impressions=True)
    workspace.load_logs()
    return workspace


def test_evaluate_scores_every_version_on_the_latest_day_and_changes_nothing(workspace):
    registry = Registry(workspace.settings.paths.registry)
    versions, runs = registry.list_versions(), workspace.check_output("runs")
    backtest = json.loads(workspace.check_output("evaluate", "--json"))

    latest, first, coviews, popularity = backtest["scores"]
    assert [first["name"], latest["name"]] == [version.version for version in versions]
    assert (coviews["name"], popularity["name"]) == ("co-views", "popularity")
    default_recall = IndexSettings().target_recall
    assert (first["run"], first["settings"]) == ("r000001", {"index.target_recall": default_recall})
    assert (latest["run"], latest["settings"]) == ("r000002", {"index.target_recall": 0.9})
    trained_through = date.fromisoformat(latest["trained_through"][:10])
    assert backtest["first_day"] == backtest["last_day"] == str(trained_through + timedelta(1))
    assert not latest["has_seen_days"]
    assert latest["ndcg"]["value"] > popularity["ndcg"]["value"] > 0
    clicks = backtest["recommended"]
    assert 0 < clicks["cases"] < backtest["cases"]
    assert [row["name"] for row in clicks["scores"]] == [row["name"] for row in backtest["scores"]]
    assert (registry.list_versions(), workspace.check_output("runs")) == (versions, runs)


def test_evaluate_marks_a_version_that_was_trained_on_the_days(workspace):
    first, latest = Registry(workspace.settings.paths.registry).list_versions()
    output = workspace.check_output("evaluate", first.version, "--from", "2000-01-01")
    assert f"{first.version} *" in output
    assert latest.version not in output
    assert "clicks on recommendations" in output


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["v1"], "There is no version v1; the registry has 2023"),
        (["--from", "2023-06-02", "--to", "2023-06-01"], "is after the last day"),
        (["--from", "2030-01-01"], "No view from 2030-01-01 to 2030-01-01"),
    ],
)
def test_evaluate_names_the_invalid_argument(workspace, arguments, expected_message):
    result = workspace.run_command("evaluate", *arguments)
    assert result.code and expected_message in result.err


def test_run_shows_the_settings_that_differ_from_the_defaults(workspace):
    lines = workspace.check_output("runs", "r000002").splitlines()
    assert [line for line in lines if line.startswith("  setting")] == [
        "  setting  index.target_recall = 0.9"
    ]
