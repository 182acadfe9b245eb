"""From a request of the example site to a row of `impressions`, and to its removal."""

import html
import json
import re
import runpy
from pathlib import Path

import httpx

from partrec.samples.generate import generate
from tests.serving.server_process import start_server_process
from tests.workspaces import make_event

EXAMPLE = Path(__file__).parents[2] / "examples" / "attribution" / "shop.py"


def test_the_example_site_s_click_and_order_are_attributed(site, monkeypatch):
    generate(site.directory, parts=200, only_days=[])
    site.check_output("run")
    monkeypatch.chdir(site.directory)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with start_server_process("--port=0", "--workers=1") as server:
        shop = runpy.run_path(str(EXAMPLE))["Shop"]("logs/shop", str(server.base_url).rstrip("/"))
        with httpx.Client(app=shop, base_url="http://shop.example", trust_env=False) as browser:
            page = browser.get("/part?id=1000001").text
            links = [httpx.URL(html.unescape(url)) for url in re.findall('href="(.*?)"', page)]
            order_page = browser.get(links[1]).text
            browser.post(re.search('action="(.*?)"', order_page)[1])
    site.load_logs()

    first, second = site.run_query("FROM impressions ORDER BY timestamp")
    assert first["recommendationId"] == links[1].params["rec"]
    assert json.loads(first["componentIds"]) == [link.params["id"] for link in links]
    assert (first["kind"], first["placement"]) == ("similar_to", "part_page")
    assert (first["clickedPositions"], first["orderedPositions"]) == ("[2]", "[2]")
    assert (first["clicked"], second["clicked"]) == (True, False)
    assert first["visitor"] == second["visitor"]


def test_impressions_follow_late_files_erasure_and_retention(site):
    def list_outcomes():
        rows = site.run_query("SELECT recommendationId, clicked FROM impressions ORDER BY 1")
        return [tuple(row.values()) for row in rows]

    shown = {"eventType": "impression", "components": ["0001", "0006"]}
    impressions = [make_event(n, recommendationId=f"r{n}", **shown) for n in (0, 5)]
    site.write_log("b.json", [make_event(1, "2023-05-16", recommendationId="r0")])
    site.load_logs()
    assert list_outcomes() == []
    assert {"name": "impressions"} in site.run_query("SHOW TABLES")
    site.write_log("a.json", impressions)
    site.write_log("copy.json", impressions)
    site.load_logs()
    assert list_outcomes() == [("r0", True), ("r5", False)]
    site.check_output("forget", "--user", "u00000")
    assert list_outcomes() == [("r5", False)]
    site.write_settings("[retention]\nevent_days = 1")
    site.write_log("c.json", [make_event(n, "2023-05-18") for n in range(10, 15)])
    site.load_logs()
    assert list_outcomes() == []
