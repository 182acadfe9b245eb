"""An id that many visitors share identifies nobody."""

import msgspec
import pyarrow as pa
import pytest

from partrec.core.tabular.dictionary_arrays import ENCODED_TEXT
from partrec.ingest.erasure.tombstones import hash_pseudonyms
from partrec.warehouse.manifest import ErasedIds
from partrec.warehouse.shards import read_shard, write_shard
from partrec.warehouse.store import Warehouse
from tests.workspaces import make_event, make_events

PERSON = {"userId": "8841", "email": "person@example.com"}


def create_visitors(count, day="2023-05-15", start=100, **changes):
    """One event each, from different sessions and IP addresses."""
    return [make_event(5 * visit, day, **changes) for visit in range(start, start + count)]


def store_as_format_1(site, replacements):
    """Format 1 has no visitor flags, and stores placeholders as pseudonyms."""
    warehouse, pseudonymize = Warehouse(site.settings.paths.warehouse), site.key.pseudonymize
    replacements = {pseudonymize(old): pseudonymize(new) for old, new in replacements.items()}
    manifest = warehouse.read_manifest()
    for index, shard in enumerate(manifest.shards):
        batch = read_shard(warehouse.get_uri(shard.path))
        columns = {n: batch[n] for n in batch.schema.names if not n.startswith("hasShared")}
        for name in ("user_userId", "sessionId"):
            values = [replacements.get(value, value) for value in columns[name].to_pylist()]
            columns[name] = pa.array(values, ENCODED_TEXT)
        batch = pa.RecordBatch.from_pydict(columns)
        manifest.shards[index] = write_shard(batch, warehouse.uri, shard.path)
    warehouse.publish_manifest(manifest)


def store_format_1_tombstones(site, identities, linked_ids):
    warehouse = Warehouse(site.settings.paths.warehouse)
    hashes = (hash_pseudonyms(map(site.key.pseudonymize, ids)) for ids in (identities, linked_ids))
    warehouse.publish_manifest(
        msgspec.structs.replace(warehouse.read_manifest(), erased_ids=ErasedIds(*hashes))
    )


@pytest.mark.parametrize(
    ("column", "value", "visitor_count"),
    [("sessionId", "0", 3), ("sessionId", "no-cookie", 25), ("jsessionId", "node-7", 25)],
)
def test_a_shared_session_id_erases_nobody_else(site, column, value, visitor_count):
    shared = {column: value}
    other_events = create_visitors(visitor_count, user=None, **shared)
    site.write_log("a.json", make_events(1, user=PERSON, **shared) + other_events)
    site.load_logs()
    assert "1 account, 1 session and 1 event." in site.check_output("forget", "--user", "8841")
    assert site.count_rows() == visitor_count

    later_events = create_visitors(2, "2023-05-16", user=None, **shared)
    site.write_log("b.json", later_events + make_events(1, "2023-05-16", user=PERSON, **shared))
    site.load_logs()
    assert site.count_rows() == visitor_count + 2


def test_a_shared_session_id_is_also_detected_across_days(site):
    other_events = [
        make_event(5 * visit, f"2023-05-{10 + visit % 3}", user=None, sessionId="no-cookie")
        for visit in range(1, 25)
    ]
    site.write_log("a.json", make_events(1, user=PERSON, sessionId="no-cookie") + other_events)
    site.load_logs()
    output = site.check_output("forget", "--user", "8841")
    assert ("Removed 1 event " in output, "Not included: 24 events" in output) == (True, True)


def test_a_cookie_that_lasts_for_weeks_is_not_shared(site):
    person_events = [
        make_event(5 * visit + offset, f"2023-05-{10 + visit % 3}", user=user, sessionId="cookie")
        for visit in range(25)
        for offset, user in enumerate([None, PERSON])
    ]
    site.write_log("a.json", person_events)
    site.load_logs()
    assert "1 account, 1 session and 50 events" in site.check_output("forget", "--user", "8841")


def test_a_later_sign_in_under_a_stored_shared_session_id_erases_nobody_else(site):
    site.write_log("a.json", create_visitors(25, user=None, sessionId="no-cookie"))
    site.load_logs()
    site.check_output("forget", "--user", "8841")
    other_events = create_visitors(2, "2023-05-16", user=None, sessionId="no-cookie")
    site.write_log(
        "b.json", make_events(1, "2023-05-16", user=PERSON, sessionId="no-cookie") + other_events
    )
    site.load_logs()
    assert site.count_rows() == 27


@pytest.mark.parametrize("value", ["0", " Guest ", "-1"])
def test_a_placeholder_id_is_rejected(site, value):
    for command in ("forget", "export"):
        result = site.run_command(command, "--user", value)
        assert (result.code, "identifies nobody" in result.err) == (2, True)
    assert not list(site.directory.glob("restricted/tombstones/*"))


def test_a_shared_user_id_or_address_is_rejected_and_not_followed(site):
    office_email = "office@example.com"
    accounts = [
        make_event(5 * n, user={"userId": f"staff{n}", "email": office_email}) for n in range(1, 7)
    ]
    person_events = make_events(1, user={"userId": "web", "email": PERSON["email"]})
    address_only = make_events(1, start=50, user={"email": office_email})
    anonymous = create_visitors(25, user={"userId": "web"})
    site.write_log("a.json", accounts + person_events + address_only + anonymous)
    site.load_logs()
    for arguments in (("--user", "web"), ("--email", office_email)):
        result = site.run_command("forget", *arguments)
        assert (result.code, "is shared by many visitors" in result.err) == (2, True)
    assert "0 accounts, 1 session and 1 event." in site.check_output(
        "forget", "--email", PERSON["email"]
    )
    assert "1 account, 1 session and 1 event." in site.check_output("forget", "--user", "staff1")
    assert site.count_rows() == 31


def test_one_day_of_sharing_does_not_block_the_account_owner(site):
    person_events = [make_event(n, f"2023-05-1{n}", user={"userId": "8841"}) for n in (1, 2)]
    site.write_log("a.json", person_events + create_visitors(25, user={"userId": "8841"}))
    site.load_logs()
    output = site.check_output("forget", "--user", "8841")
    assert ("Removed 2 events" in output, "Not included: 25 events" in output) == (True, True)


def test_shared_ids_in_format_1_shards_are_not_followed(site):
    person_events = [
        make_event(0, user=PERSON, sessionId="zero"),
        make_event(1, user={"userId": "visitor"}),
        make_event(2, user={"userId": "web", "email": PERSON["email"]}),
    ]
    other_events = create_visitors(3, user={"userId": "visitor"}, sessionId="zero")
    site.write_log(
        "a.json",
        person_events + other_events + create_visitors(25, start=200, user={"userId": "web"}),
    )
    site.load_logs()
    store_as_format_1(site, {"zero": "0", "visitor": "guest"})
    assert "1 account, 2 sessions and 3 events" in site.check_output(
        "forget", "--email", PERSON["email"]
    )
    assert site.count_rows() == 28


def test_shared_ids_in_format_1_tombstones_match_nobody(site):
    site.write_log("a.json", create_visitors(3, user=None, sessionId="zero"))
    site.load_logs()
    store_as_format_1(site, {"zero": "0"})
    store_format_1_tombstones(site, ["8841", "web"], ["0", "no-cookie"])
    other_events = create_visitors(25, "2023-05-16", user=None, sessionId="no-cookie")
    other_events += create_visitors(25, "2023-05-16", start=200, user={"userId": "web"})
    site.write_log("b.json", other_events + make_events(2, "2023-05-16", user=PERSON))
    site.run_command("run", "--until", "warehouse_loader")
    assert site.count_rows() == 53
