import pyarrow as pa

from partrec.ingest.logs.field_mapping import FieldMapping
from partrec.ingest.logs.settings import LogSettings
from partrec.ingest.privacy.deidentification import deidentify_batch
from partrec.ingest.privacy.redaction_policy import reapply_privacy
from partrec.ingest.privacy.settings import PrivacySettings
from partrec.warehouse.shards import read_shard, write_shard
from tests.ingest.reading import read_log
from tests.ingest.test_redaction_properties import generate_records_with_identifiers
from tests.ingest.test_text_redaction import KEY
from tests.workspaces import encode_json_lines, make_event, make_events

DEFAULTS = PrivacySettings()


def store_events(directory, records, privacy=DEFAULTS, **stored_values):
    """`stored_values` replace entire columns, to simulate previous redaction rules."""
    [batch] = read_log(encode_json_lines(records), privacy).batches
    batch = deidentify_batch(
        batch, KEY, FieldMapping(LogSettings(), privacy), "q", None, privacy.url_parameters
    )
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns |= {
        name: pa.array(values).dictionary_encode() for name, values in stored_values.items()
    }
    write_shard(pa.RecordBatch.from_pydict(columns), str(directory), "shard.parquet")
    return read_shard(f"{directory}/shard.parquet")


def reapply_twice(batch, privacy=DEFAULTS, **log_settings):
    logs = LogSettings(**log_settings)
    arguments = KEY, FieldMapping(logs, privacy), logs, privacy
    result = reapply_privacy(batch, *arguments)
    assert reapply_privacy(result, *arguments).equals(result)
    for name in ("eventId", "sourceId", "timestamp", "ip"):
        assert result[name].equals(batch[name])
    return result


def test_events_stored_under_the_current_rules_are_unchanged(tmp_path):
    privacy = PrivacySettings(keep=("note",), pseudonymize=("origin",))
    batch = store_events(
        tmp_path, [record for _, record in generate_records_with_identifiers(0)], privacy
    )
    assert reapply_twice(batch, privacy).equals(batch)


def test_a_clear_column_is_pseudonymized_and_an_unlisted_one_is_dropped(tmp_path):
    records = [
        make_event(0, company="Acme", note="x"),
        make_event(1, company="a@example.com"),
        make_event(2),
    ]
    records[2]["searchId"] = "visit-000000:1"
    batch = store_events(tmp_path, records, PrivacySettings(keep=("company", "note")))
    result = reapply_twice(batch, PrivacySettings(pseudonymize=("company", "searchId")))
    assert result["company"].to_pylist() == [KEY.pseudonymize("Acme"), None, None]
    assert result["searchId"].to_pylist() == [
        KEY.pseudonymize(record["searchId"]) for record in records
    ]
    assert "note" not in result.schema.names


def test_pseudonymizing_the_url_removes_the_search_text(tmp_path):
    batch = store_events(tmp_path, make_events(1))
    [row] = reapply_twice(batch, PrivacySettings(pseudonymize=("refererURL",))).to_pylist()
    assert (row["refererURL"], row["searchText"]) == (
        KEY.pseudonymize(make_event(0)["refererURL"]),
        None,
    )


def test_current_rules_apply_to_values_stored_under_previous_rules(tmp_path):
    batch = store_events(
        tmp_path,
        make_events(2),
        refererURL=["/s?name=Jane+Doe&q=call+206-555-0123", "/s?q=jane+[email]"],
        searchText=["call 206-555-0123", "jane [email]"],
        device_os=["jane%40example.com", "Linux"],
        sessionId=[KEY.pseudonymize("0"), KEY.pseudonymize("7")],
        user_userId=[KEY.pseudonymize("Guest"), KEY.pseudonymize("-1")],
    )
    result = reapply_twice(batch)
    assert result["refererURL"].to_pylist() == ["/s?q=call+[phone]", "/s?q=[email]"]
    assert result["searchText"].to_pylist() == ["call [phone]", "[email]"]
    assert result["device_os"].to_pylist() == ["[email]", "Linux"]
    assert result["sessionId"].to_pylist() == [None, KEY.pseudonymize("7")]
    assert result["user_userId"].to_pylist() == [None, None]
    dictionaries = [column.dictionary for column in result.columns if hasattr(column, "dictionary")]
    values = str([dictionary.to_pylist() for dictionary in dictionaries])
    assert not [text for text in ("Jane", "555-0123", "jane") if text in values]


def test_a_match_that_a_replacement_exposes_is_redacted(tmp_path):
    batch = store_events(tmp_path, make_events(1), origin=["2001:db8::7334sid=abc"])
    assert reapply_twice(batch)["origin"].to_pylist() == ["[ip]sid=[id]"]


def test_search_text_survives_a_change_of_the_search_parameter(tmp_path):
    batch = store_events(tmp_path, make_events(1))
    [row] = reapply_twice(batch, search_parameter="term").to_pylist()
    assert (row["refererURL"], row["searchText"]) == ("https://parts.example/search", "rad hard")
