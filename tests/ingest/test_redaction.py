import time
from urllib.parse import quote_plus

import pyarrow as pa
import pytest

from partrec.core.events import EVENT_FIELDS
from partrec.ingest.privacy.redaction import redact_name
from partrec.ingest.privacy.settings import PrivacySettings
from tests.ingest.test_text_redaction import KEY, deidentify_records
from tests.workspaces import make_event

PRIVACY = PrivacySettings(keep=("note",), url_parameters=("page", "next", "filter[a]"))


def redact_field(name, values, **changes):
    records = [make_event(0, **changes) | {name: value} for value in values]
    for record in records:
        if name.startswith(("relatedComponent_", "device_")):
            del record[name.partition("_")[0]]
    return [row[name] for row in deidentify_records(*records, privacy=PRIVACY)]


def check_cases(name, cases, **changes):
    assert dict(zip(cases, redact_field(name, cases, **changes), strict=True)) == cases


def extract_search_texts(texts):
    records = [make_event(0, refererURL=f"/s?q={quote_plus(text)}") for text in texts]
    return [row["searchText"] for row in deidentify_records(*records)]


def test_only_listed_url_parameters_are_stored():
    cases = {
        "https://x.example/s?owner=CUST-55555&name=Jane+Doe": "https://x.example/s",
        "/s?owner=CUST-55555&q=relay&name=Jane+Doe&Page=2": "/s?q=relay&Page=2",
        "/s?CUST-55555": "/s",
        "/s?faq=Jane&q=what?": "/s?q=what?",
        "/s?q=a;name=Jane": "/s?q=a",
        "/s?q=a?name=Jane": "/s?q=a",
        "/s?name=Jane&amp;q=a&amp;page=2": "/s?q=a&amp;page=2",
        "/s?filter%5Ba%5D=1&filter%5Bb%5D=Jane": "/s?filter%5Ba%5D=1",
        "/s?q=a#name=Jane": "/s?q=a",
        "/s#Jane": "/s",
        "/s?name=Jane#owner=Jane&q=a": "/s#q=a",
        "/#/search?name=Jane&q=a": "/#/search?q=a",
        "/s;name=Jane%2FDoe;page=2/t;owner=Jane?q=a": "/s;page=2/t?q=a",
        "/s;jsessionid=0A1B.node1?q=a": "/s?q=a",
        "/s/name=Jane/t": "/s/t",
        "/s&name=Jane": "/s",
        "name=Jane&owner=Doe": "",
        "/s?next=/t?name=Jane": "/s?next=/t",
        "/s?next=%2Ft%3Fname%3DJane%26page%3D2%26owner%3DDoe": "/s?next=%2Ft%3Fpage%3D2",
        "/s?next=%2Ft%3FJane": "/s?next=%2Ft",
        "/s?next=%2Ft%3Fnext%3D%252Fu%253Fname%253DJane": "/s?next=%2Ft%3Fnext%3D%252Fu",
        "/s?q=https%3A%2F%2Fx.example%2Ft%3Bname%3DJane": "/s?q=https%3A%2F%2Fx.example%2Ft",
        "/s?q=relay%26name%3DJane": "/s?q=relay",
        "https%3A%2F%2Fx.example%2Fs%3Fname%3DJane": "https%3A%2F%2Fx.example%2Fs",
        "https://jane:secret@x.example/s?q=a": "https://x.example/s?q=a",
        "https://jane:se%2Fcret@x.example/s": "https://x.example/s",
        "https://jane@example.com:secret@x.example/": "https://x.example/",
        "/s?q=jane&#64;example.com&name=Jane": "/s?q=[email]",
        "/s?page=jane%40example.com": "/s?page=[email]",
    }
    check_cases("refererURL", cases)


def test_search_text_with_delimiters_is_unchanged():
    texts = ["DS1232S+T&R", "#A915AY-100M=P3", "Vgs=10V;Id=5A", "10µF ±5%", "which ldo? 3.3V"]
    assert extract_search_texts(texts) == texts


@pytest.mark.parametrize("name", ["origin", "note", "device_os", "relatedComponent_maker"])
def test_urls_in_other_fields_are_filtered(name):
    cases = {
        "https://x.example/s?name=Jane Doe&q=a": "https://x.example/s?q=a",
        "from /s?name=Jane twice": "from /s twice",
        "see https%3A%2F%2Fx.example%3Fname%3DJane": "see https%3A%2F%2Fx.example",
        r'{"url":"https:\/\/x\/?q=a\u0026name=Jane"}': r'{"url":"https:\/\/x\/?q=a"}',
        "why? H=5 and a/b=c": "why? H=5 and a/b=c",
    }
    check_cases(name, cases)


def test_phone_numbers_are_redacted_from_search_text():
    numbers = (
        "+1 206 555 0123,+12065550123,+1 (206) 555-0123,+49 (0)89 123456-78,+44 20 7946 0958,"
        "+33 1 23 45 67 89,+91-98765-43210,0049 89 1234567,(206) 555-0123,206-555-0123,"
        "206.555.0123,206 555 0123,1-800-555-0123,089 1234567,089/1234567,020 7946 0958,"
        "07700 900123,01 23 45 67 89,01.23.45.67.89,03-1234-5678,0412 345 678,(02) 9876 5432,"
        "044 668 18 00,138 1234 5678,98765 43210,(11) 91234-5678,8 (495) 123-45-67,"
        "＋４９ ８９ １２３４５６７,206–555–0123"
    ).split(",")
    actual = extract_search_texts([f"LM317 {number} please" for number in numbers])
    assert dict(zip(numbers, actual, strict=True)) == dict.fromkeys(numbers, "LM317 [phone] please")
    assert extract_search_texts(["tel: 2065550123", "call me at 555-0123", "206-555-0123x12"]) == [
        "tel: [phone]",
        "call me at [phone]",
        "[phone]x12",
    ]
    check_cases("refererURL", {"/s?q=+49+89+1234567&page=2": "/s?q=[phone]&page=2"})


def test_numeric_part_numbers_and_values_are_not_phone_numbers():
    texts = (
        "5962-8670401,1-2199298-4,22-23-2021,742792651,0022232021,885012207072,5962-01-234-5678,"
        "5935 01 234 5678,09 03 196 6921,0031.1663,0460-204-12141,991-141-7121,0603 100 470,"
        "0805 1206 0603,relay 24 1000 2000 330,-55 +125 1206,cell 18650 3500,M83-206-555-0123,"
        "850 10 005 30 001101"
    ).split(",")
    assert extract_search_texts(texts) == texts


def test_the_part_number_of_the_event_is_not_a_phone_number():
    part = {"componentId": "7", "componentNumber": "206-555-0123"}
    cases = {"/s?q=206-555-0123": "/s?q=206-555-0123", "/s?q=206-555-0124": "/s?q=[phone]"}
    check_cases("refererURL", cases, relatedComponent=part)


@pytest.mark.parametrize("name", ["note", "device_os", "relatedComponent_componentNumber"])
def test_encoded_addresses_are_redacted_and_other_text_is_unchanged(name):
    at_signs = r"@ %40 %252540 %5Cu0040 \u0040 \\u0040 \x40 %u0040 &#64; &#x40; &commat; &amp;#64;"
    at_signs += " %26%2364%3B ＠ ﹫ %EF%BC%A0 \u200b@\u200d &#xFF20; %25%34%30"
    addresses = [f"Jane{at_sign}Example.com" for at_sign in at_signs.split()]
    addresses += ["jane+a+b@example.com", "jane+tag%40example.com", "ju\u0308rgen@example．de"]
    cases = {f"½ µF%20{address} Ω&amp;": "½ µF%20[email] Ω&amp;" for address in addresses}
    cases |= {
        "IP-203-0-113-77.ec2.internal": "IP-[ip].ec2.internal",
        "ec2-203-0-113-77": "ec2-[ip]",
        "ip_203_0_113_77": "ip_[ip]",
        "c-203-0-113-77.isp.example": "c-[ip].isp.example",
        "::FFFF:CB00:714D": "[ip]",
        "at 198_18_0_1_2023": "at [ip]_2023",  # the same event's IP address
        "by VISIT_000000": "by [id]",
    }
    check_cases(name, cases)


def test_bare_ip_addresses_are_redacted_except_from_product_codes():
    texts = ["203.0.113.77", "203-0-113-77", "2001-db8--8a2e-370"]
    for name in ("origin", "device_os", "relatedComponent_maker"):
        assert redact_field(name, texts) == ["[ip]"] * len(texts)
    assert redact_field("origin", ["server-203-0-113-77"]) == ["server-[ip]"]
    assert redact_field("relatedComponent_componentNumber", texts) == texts


def test_a_component_id_or_maker_that_equals_the_user_id_is_unchanged():
    for value in ("123456", "Microchip"):
        part = {"componentId": value, "maker": value}
        url = f"/parts/{value}"
        [row] = deidentify_records(
            make_event(0, user={"userId": value}, relatedComponent=part, refererURL=url)
        )
        assert row["relatedComponent_componentId"] == row["relatedComponent_maker"] == value
        assert row["refererURL"] == url


def test_the_ids_of_the_event_are_redacted_in_any_letter_case():
    user = {"userId": "Zoë.Q", "email": "root@localhost"}
    cases = {"by ZO%CB.q": "by [id]", "by zo%C3%AB.q": "by [id]", "ROOT%40localhost": "[id]"}
    check_cases("origin", cases, user=user)


def test_placeholder_ids_become_null():
    values = ["0", 0, -1, "000", "Guest", "gUEST", "00000000-0000-0000-0000-000000000000", "10"]
    records = [
        make_event(0, sessionId=value, jsessionId=value, user={"userId": value}, origin="guest")
        for value in values
    ]
    rows = deidentify_records(*records)
    for name in ("sessionId", "jsessionId", "user_userId"):
        assert [row[name] for row in rows] == [None] * 7 + [KEY.pseudonymize("10")]
    assert {row["origin"] for row in rows} == {"guest"}
    assert rows[0]["eventId"] != rows[2]["eventId"]


def test_a_batch_with_only_a_date_is_deidentified():
    [row] = deidentify_records({"date": "2023-05-15"})
    assert {row[name] for name, type_ in EVENT_FIELDS.items() if type_ == pa.string()} == {None}


def test_addresses_in_names_are_redacted_and_dates_are_not():
    cases = {
        "ip-203-0-113-77": "ip-[ip]",
        "web_203_0_113_77_2023-05-15": "web_[ip]_2023-05-15",
        "2023-05-15-203-0-113-77": "2023-05-15-[ip]",
        "2023-05-15-10-0-113-77": "2023-05-15-[ip]",
        "2023.05.15.203.0.113.77": "2023.05.15.[ip]",
        "access203.0.113.77.1": "access[ip]",
        "2001_db8__1": "[ip]",
        "jane%40example.com": "[email]",
        "web1-2023-11-15-10-30-45": "web1-2023-11-15-10-30-45",
        "15-11-2023-10-30": "15-11-2023-10-30",
        "01-05-23-10-30": "01-05-23-10-30",
    }
    assert {name: redact_name(name) for name in cases} == cases
    assert redact_name("cart_Planted%2DUser", ["PLANTED-user"]) == "cart_[id]"


def test_text_that_is_nested_too_deeply_is_replaced_entirely():
    at_sign = "@"
    for depth in range(41):
        expected = {10: ["to [email]"], 40: ["[id]"]}.get(depth)
        assert not expected or redact_field("note", [f"to a{at_sign}example.com"]) == expected
        at_sign = f"\\x{ord(at_sign[0]):02x}{at_sign[1:]}"


@pytest.mark.parametrize(
    "unit",
    r"%25,&amp;,\,a@,a.,1-,1 ,+,a:,://a:,/user/,/users/a.,?a,;,sid=,＠,u00000 ,&q=%3F".split(","),
)
def test_redaction_time_is_linear_in_the_length(unit):
    def measure_cpu_time(length):
        text = f"/s?a=b&q=@ 1.2.3.4 1234567 {unit * (length // len(unit))}"
        start = time.process_time()
        deidentify_records(make_event(0, refererURL=text, origin=text))
        return time.process_time() - start

    # A quadratic search would take 256 times as long.
    assert measure_cpu_time(32_000) < 40 * measure_cpu_time(2_000)
