"""A short month at a site with custom log keys and a spreadsheet, under continuous serving."""

import gzip
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.leaks import find_leaks
from tests.polling import wait_until
from tests.serving.server_process import start_server_process
from tests.workspaces import encode_json_lines

PART_COUNT, FAMILIES = 150, ("Capacitor", "Diode", "Relay")
ERASED_USER = "880003"
SETTINGS = """
[logs.fields]
date = "ts"
sessionId = {session}
user = "customer"
user_userId = "customer.id"
originalComponent_componentId = "from.sku"
relatedComponent_componentId = "to.sku"
[catalogue]
columns = {{ componentId = "SKU", componentNumber = "Mfr. Part #", krad = "TID (krad)" }}
extra_columns = ["krad"]
[server]
poll_seconds = 0.05
[training]
dimensions = 16
{training}
"""
UNTRAINABLE = "learning_rate = 1e-9\nwarm_starts = 0"


def format_sku(part):
    return f"{part:05d}"


def create_spreadsheet():
    rows = ["Stock list;;;", ";;;", "SKU;Mfr. Part #;Family;TID (krad)"]
    rows += [f"{format_sku(n)};P-{n};{FAMILIES[n % 3]};{n},5" for n in range(PART_COUNT)]
    return "\r\n".join([*rows, "Total;;;"]).encode("utf-8-sig")


def generate_log(day, host, session_key="sid"):
    """Thirty sessions of four clicks, each to one of the next parts of the same family."""
    rng, records = random.Random(f"{day} {host}"), []
    for session_index in range(30):
        part, customer = rng.randrange(PART_COUNT), 880_000 + (session_index + day) % 40
        for click in range(4):
            target = (part + rng.choice((3, 3, 6))) % PART_COUNT
            records.append(
                {
                    "ts": f"2023-06-{day:02d}T12:{session_index:02d}:{click:02d}+02:00",
                    session_key: f"{host}-visit-{day}-{session_index}",
                    "customer": {"id": customer, "email": f"eng{customer}@corp.example"},
                    "from": {"sku": format_sku(part)},
                    "to": {"sku": format_sku(target)},
                }
            )
            part = target
    return records


def get_prediction(client, **instance):
    response = client.post("/predict", json={"instances": [instance]})
    assert response.status_code == 200, response.text
    return response.json()["predictions"][0]


@contextmanager
def send_requests_continuously(client):
    stop = threading.Event()

    def send_requests():
        while not stop.wait(0.1):
            assert len(get_prediction(client, user_id=ERASED_USER)["components"]) == 10

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(send_requests)
        try:
            yield
        finally:
            stop.set()
        future.result()


def test_a_month_of_operation(site):
    def write_settings(session='"sid"', training=""):
        site.write_settings(SETTINGS.format(session=session, training=training))

    def write_logs(*days, hosts=("web1", "web2"), **options):
        for day in days:
            for host in hosts:
                site.write_log(
                    f"{host}-2023-06-{day:02d}.jsonl", generate_log(day, host, **options)
                )

    def push_model():
        site.check_output("run")
        return site.get_last_run_steps()["pusher"]["report"]["summary"].split()[1]

    def get_served_version():
        return get_prediction(client)["model_version"]

    write_settings()
    (site.directory / "catalogue.csv").write_bytes(create_spreadsheet())
    write_logs(1, 2, 3)
    first = push_model()
    config = str(site.directory / "partrec.toml")
    with start_server_process(
        "--port", "0", "--config", config
    ) as client, send_requests_continuously(client):
        # A late file, then a truncated one and one that is not a log.
        write_logs(4, hosts=["web1"])
        assert "server web2 has no logs after 2023-06-03" in site.load_logs()
        write_logs(4, hosts=["web2"])
        write_logs(5, hosts=["web1"])
        compressed = gzip.compress(encode_json_lines(generate_log(5, "web2")))
        site.write_log("web2-2023-06-05.jsonl.gz", compressed[: len(compressed) // 2])
        invalid_log = site.write_log("web3-2023-06-05.jsonl", b"<html>Forbidden</html>")
        result = site.run_command("run", "--until", "warehouse_loader")
        assert result.code == 1 and "is truncated" in result.err and "or remove it" in result.out
        assert "web3-2023-06-05.jsonl was quarantined" in site.check_output(
            *result.err.split("`")[1].split()[1:]
        )
        site.write_log("web2-2023-06-05.jsonl.gz", compressed)
        invalid_log.unlink()

        # The site renames a key.
        write_logs(6, session_key="visit")
        assert "if a key was renamed (visit)" in site.load_logs_expecting_error()
        assert "2 logs quarantined" in site.check_output("doctor")
        session_keys = '["sid", "visit"]'
        write_settings(session_keys)
        second = push_model()
        wait_until(lambda: get_served_version() == second)
        assert site.count_rows() == site.count_rows("events WHERE sessionId IS NOT NULL") == 6 * 240

        # A rejected model changes nothing, and a rollback persists through a run without new logs.
        write_settings(session_keys, UNTRAINABLE)
        write_logs(7)
        assert site.run_command("run").code == 3
        assert get_served_version() == second
        write_settings(session_keys)
        write_logs(8)
        third = push_model()
        wait_until(lambda: get_served_version() == third)
        assert second in site.check_output("rollback")
        site.check_output("run")
        wait_until(lambda: get_served_version() == second)
        assert site.check_output("runs", "--limit", 1).endswith(
            "nothing new; 1,920 events in all\n"
        )

        # An erasure applies to the running server and to later logs.
        assert get_prediction(client, user_id=ERASED_USER)["source"] == "model"
        site.check_output("forget", "--email", f"ENG{ERASED_USER}@corp.example")
        wait_until(lambda: get_prediction(client, user_id=ERASED_USER)["unknown"] == [ERASED_USER])
        write_logs(*range(9, 31))
        assert "of erased people" in site.load_logs()
        last = push_model()
        wait_until(lambda: get_served_version() == last)
        assert get_prediction(client, user_id=ERASED_USER)["source"] == "popular"
        prediction = get_prediction(
            client, history=[format_sku(30)], k=2, filter={"krad": {"min": 31}}
        )
        assert {part["componentId"] for part in prediction["components"]} == {
            format_sku(33),
            format_sku(36),
        }

    assert first < second < third < last
    records = [
        record
        for day in range(1, 31)
        for record in generate_log(day, "web1") + generate_log(day, "web2")
    ]
    assert site.count_rows() == sum(
        str(record["customer"]["id"]) != ERASED_USER for record in records
    )
    statuses = [run["status"] for run in json.loads(site.check_output("runs", "--json"))]
    assert (statuses.count("failed"), statuses.count("refused")) == (2, 1)
    assert "warning" not in site.check_output("doctor")
    site.check_output("dashboard", "--out", "trends.html")
    assert "2023-06-30" in (site.directory / "data" / "dashboard" / "trends.json").read_text()
    assert not find_leaks(site.directory / "data", ["@corp.example", "web1-visit-"])
