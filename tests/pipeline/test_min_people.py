"""A full run must not expose one person's views of rare parts."""

from pathlib import Path

import pytest

from partrec.recommender.recommender import Recommender
from tests.workspaces import make_event, make_events

RARE_IDS = [f"rare-{number}" for number in range(6)]


def create_rare_visit(index, **changes):
    """An anonymous visit to RARE_IDS, which share a maker and a part-number prefix."""
    visit = {"sessionId": f"rare-visit-{index}", "jsessionId": None, "user": None} | changes
    parts = (
        {"componentId": part, "componentNumber": f"ZQXW9999-{part}", "maker": "Rare"}
        for part in RARE_IDS
    )
    return [
        make_event(0, time=f"00:{index:02}:{9 * position:02}", relatedComponent=part, **visit)
        for position, part in enumerate(parts)
    ]


def get_ids(prediction):
    return [component.componentId for component in prediction.components]


def test_sessions_from_one_address_leave_no_entry_in_the_bundle_or_saved_model(site):
    rare_events = [e for index in range(5) for e in create_rare_visit(index, ip="198.51.100.7")]
    site.write_log("web.json", make_events(300) + rare_events)
    site.write_settings("[training]\nmax_steps = 20\n")
    site.check_output("run")

    recommender = Recommender.load(site.directory)
    bundle = recommender.bundle
    assert sorted(bundle.items.ids.strings.take(bundle.viewed_rows)) == [
        f"{n:04}" for n in range(23)
    ]
    assert not set(RARE_IDS) & set(get_ids(recommender.predict({"k": 23})))
    for part in RARE_IDS[:-1]:
        for request in ({"viewed_with": part}, {"similar_to": part}, {"history": [part]}):
            assert not set(RARE_IDS) & set(get_ids(recommender.predict(request)))
    model_files = [
        path for path in site.get_artifact_path("trainer", "model").rglob("*") if path.is_file()
    ]
    content = b"".join(map(Path.read_bytes, model_files))
    assert b"Microchip" in content
    assert not any(text in content for text in (b"rare-", b"Rare", b"ZQXW"))


@pytest.mark.parametrize("has_live_model", [False, True])
def test_run_finishes_and_serves_when_nothing_reaches_the_minimum(site, has_live_model):
    site.write_log("web.json", make_events(600))
    if has_live_model:
        site.write_settings("[training]\nmax_steps = 20\n")
        site.check_output("run")
    site.write_settings("[training]\nmax_steps = 20\n[privacy]\nmin_people = 1000\n")
    site.check_output("run")

    recommender = Recommender.load(site.directory)
    assert len(recommender.bundle.viewed_rows) == len(recommender.weights.component_ids) == 0
    for request in ({}, {"history": ["0001"]}, {"user_id": "u00001"}):
        assert len(recommender.predict(request | {"explain": True}).components) == 10
    site.check_output("forget", "--user", "u00001")
    assert Recommender.load(site.directory).predict({"user_id": "u00001"}).unknown == ["u00001"]
