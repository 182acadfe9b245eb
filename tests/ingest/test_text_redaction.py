import base64
import hmac
import re
from urllib.parse import unquote

import pytest

from partrec.core.pseudonyms import Key
from partrec.ingest.logs.field_mapping import FieldMapping
from partrec.ingest.logs.settings import LogSettings
from partrec.ingest.privacy.deidentification import deidentify_batch
from partrec.ingest.privacy.settings import PrivacySettings
from tests.ingest.reading import read_log
from tests.workspaces import encode_json_lines, make_event

KEY = Key(bytes(range(32)))


def deidentify_records(*records, privacy=PrivacySettings()):  # noqa: B008
    [batch] = read_log(encode_json_lines(records), privacy).batches
    fields = FieldMapping(LogSettings(), privacy)
    return deidentify_batch(
        batch, KEY, fields, "q", url_parameters=privacy.url_parameters
    ).to_pylist()


def test_a_pseudonym_is_the_base64_of_an_hmac():
    assert KEY.pseudonymize("1-206-555-0123") == "9nHBW4cTso2VJFKI2i5n25sj63TQiCQ/JghmyigCxa0="
    [row] = deidentify_records(make_event(0, user={"userId": "Zoë", "email": "A@Example.com"}))
    expected = base64.b64encode(hmac.digest(bytes(range(32)), "Zoë".encode(), "sha256")).decode()
    assert row["user_userId"] == expected
    assert row["user_email"] == KEY.pseudonymize("a@example.com")
    assert row["ip"] == KEY.pseudonymize("198.18.0.1")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("/s?q=first.last+tag@example.com&p=2", "/s?q=[email]&p=2"),
        ("/s?q=2N2222+a.b%2Bc%40example.co.uk", "/s?q=2N2222+[email]"),
        ("/s?next=/a%3Fto%3Dme%2540example.com&x=1", "/s?next=/a%3Fto%3D[email]&x=1"),
        ("/s?q=j%C3%BCrgen%40example.de", "/s?q=[email]"),
        ("http://203.0.113.9:8080/s?from=203%2E0%2E113%2E10.", "http://[ip]:8080/s?from=[ip]."),
        ("http://[2001:db8::8a2e:370:7334]:443/s", "http://[[ip]]:443/s"),
        ("/s?q=2001%3Adb8%3A0%3A0%3A0%3A0%3A2%3A1", "/s?q=[ip]"),
        ("/s?q=ip:2001:db8::1+down", "/s?q=ip:[ip]+down"),
        ("/s?q=::ffff:203.0.113.9", "/s?q=[ip]"),
        ("/s;jsessionid=0A1B.node1?q=lm117", "/s;jsessionid=[id]?q=lm117"),
        ("/s?back=/a%3BJSESSIONID%3D0A1B", "/s?back=/a%3BJSESSIONID%3D[id]"),
        ("/s?user_id=77&sid=abc&componentId=77", "/s?user_id=[id]&sid=[id]&componentId=77"),
        ("/users/77/lists", "/users/[id]/lists"),
        ("/s?t=55D06CF34A5D4F1E6354BDF880D21F33", "/s?t=[id]"),
        ("/s?ref=visit-000000-3&by=8841", "/s?ref=[id]-3&by=[id]"),
        ("/s?ref=visit%2D000000", "/s?ref=[id]"),
        ("/export/cart_visit-000001.csv", "/export/cart_[id].csv"),
        ("/s?q=2N2222+rad+bob+tag@example.com&assess=1", "/s?q=[email]&assess=1"),
        ("/s?shared_by=visit-000001", "/s?shared_by=[id]"),
    ],
)
def test_personal_data_is_redacted_from_urls(url, expected):
    privacy = PrivacySettings(url_parameters=tuple(re.findall(r"(\w+)=", unquote(url))))
    records = make_event(0, refererURL=url, user={"userId": "8841"}), make_event(5)
    row, _ = deidentify_records(*records, privacy=privacy)
    assert row["refererURL"] == expected


@pytest.mark.parametrize(
    "text",
    [
        "JANS2N2222AUB",
        "5962-8841201VXA",
        "LM-8841",
        "M39014/01-1593",
        "09.03.196.6921",
        "10.20.30.40",
        "Chrome 113.0.0.0",
        "Firefox/102.1.0.5",
        "1.2.3.4.5",
        "100mA@3.3V",
        "ratio 1:1:2 at 10:30:00",
        "AD::DAC",
        "IP5-02-05.0-L-D-1-TR",
        "CXM-6-35-90-9-AA00-F2-3",
        "0327-0-15-15-34-27-10-0",
        "LT1763CS8%23PBF",
    ],
)
def test_part_numbers_and_versions_are_unchanged(text):
    part = {"componentId": "1", "componentNumber": "10.20.30.40"}
    url = f"/s?q={text}"
    [row] = deidentify_records(
        make_event(0, refererURL=url, relatedComponent=part, user={"userId": "8841"})
    )
    assert (row["refererURL"], row["searchText"]) == (url, unquote(text))
    assert row["relatedComponent_componentNumber"] == "10.20.30.40"
    assert row["device_browser_version"] == "113.0.0.0"


def test_search_text_is_decoded_after_redaction():
    urls = ["/s?faq=1&q=rad+hard+%C2%B5C#top", "/s?q=ask%20me%40example.com", "/s?q=", "/s", ""]
    rows = deidentify_records(*(make_event(0, refererURL=url) for url in urls))
    assert [row["searchText"] for row in rows] == ["rad hard µC", "ask [email]", None, None, None]


def test_search_ids_that_contain_a_session_id_stay_distinct():
    rows = deidentify_records(
        *(make_event(0, searchId=f"visit-000000:{number}") for number in (1, 2))
    )
    assert [row["searchId"] for row in rows] == [
        KEY.pseudonymize(f"visit-000000:{n}") for n in (1, 2)
    ]


def test_extra_fields_are_redacted_or_pseudonymized_as_configured():
    privacy = PrivacySettings(keep=("note", "ip"), pseudonymize=("phone", "geoIp.city"))
    [row] = deidentify_records(
        make_event(0, note="from 203.0.113.9", phone="555-0100"), privacy=privacy
    )
    assert row["note"] == "from [ip]"
    assert row["phone"] == KEY.pseudonymize("555-0100")
    assert row["geoIp_city"] == KEY.pseudonymize("München")
    assert row["ip"] == KEY.pseudonymize("198.18.0.1")


def test_an_event_id_depends_on_the_key():
    [batch] = read_log(encode_json_lines([make_event(0)])).batches
    fields = FieldMapping(LogSettings(), PrivacySettings())
    ids = [deidentify_batch(batch, key, fields, "q")["eventId"][0] for key in (KEY, Key(bytes(32)))]
    assert len({*ids, batch["eventId"][0]}) == 3
