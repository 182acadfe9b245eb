import csv
import json

import openpyxl
import pyarrow.parquet as pq
import pytest

from partrec.serving.bom.reader import read_bill
from tests.serving.small_catalogue import create_catalogue_workspace

BILL = [
    ["Source:", "board.kicad_sch"],
    [],
    ["Ref", "Qty", "Value", "Footprint", "MPN", "Note", "Note"],
    ["C1, C2", "02", "100n", "0603", "GRM188R71E104KA01D", "-55", "+5V"],
    ["U1", "1", "", "SOIC-8", "LM358DR", "=1+1", ""],
    [""] * 7,
    ["U2", "1", "", "", "NOSUCHPART", "", ""],
    ["R1", "1", "DNP", "0603", "", "", ""],
    ["D1", "1", "", "", "SMAJ5.0A", "", ""],
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = create_catalogue_workspace(tmp_path_factory.mktemp("bom"))
    with (site.directory / "bill.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(BILL)
    return site


def test_every_cell_is_kept_and_a_withdrawn_part_gets_graded_alternatives(site):
    output = site.check_output("bom", "bill.csv", "--out", "out.csv", "--min-grade", "upgrade")
    assert "5 lines: 2 matched (1 withdrawn), 1 ambiguous, 1 unmatched, 1 not fitted." in output
    with (site.directory / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, delimiter=";"))
    expected = [[cell.replace("=", "'=") for cell in row] for row in BILL]
    assert [row[:7] for row in rows] == expected

    capacitor, amplifier, empty, unknown, resistor, diode = (
        dict(zip(rows[2][7:], row[7:], strict=True)) for row in rows[3:]
    )
    assert [capacitor[name] for name in ("Matched id", "Withdrawn")] == ["C9", "yes"]
    grades = {capacitor[f"Alternative {n} id"]: capacitor[f"Alternative {n} grade"] for n in "123"}
    assert grades == {"C1": "equivalent", "C2": "equivalent", "C3": "upgrade"}
    assert capacitor["Alternative 3 differences"] == "Voltage Rating: 25V → 50V"
    assert (amplifier["Match status"], amplifier["Matched id"]) == ("ambiguous", "")
    assert "LM358DR (onsemi, U2)" in amplifier["Suggestions"]
    assert not any(empty.values())
    assert (unknown["Match status"], resistor["Match status"]) == ("unmatched", "not fitted")
    assert diode["Matched maker"].startswith("'=") and diode["Withdrawn"] == "no"


def test_a_workbook_keeps_its_numbers_and_leading_zeros(site):
    workbook = openpyxl.Workbook()
    for row in (["Board A"], [], ["Part ID", "Quantity", "Price", "Bin"], [805, 2, 0.42, "1206"]):
        workbook.active.append(row)
    workbook.active["A4"].number_format = "0000"
    workbook.save(site.directory / "bill.xlsx")
    site.check_output("bom", "bill.xlsx", "--out", "out.xlsx", "--k", 0)
    rows = list(openpyxl.load_workbook(site.directory / "out.xlsx").active.values)
    assert (rows[0][0], rows[2][4], len(rows[2])) == ("Board A", "Match status", 12)
    assert rows[3][:8] == ("0805", 2, 0.42, "1206", "matched", "id", "0805", "171826-4")


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_an_earlier_outputs_added_columns_are_replaced(site, extension):
    first, second, expected = (f"{name}.{extension}" for name in ("first", "second", "expected"))
    site.check_output("bom", "bill.csv", "--out", first, "--k", 3)
    site.check_output("bom", first, "--out", second, "--k", 1)
    site.check_output("bom", "bill.csv", "--out", expected, "--k", 1)
    actual_bill, expected_bill = (
        read_bill(str(site.directory / x), {}) for x in (second, expected)
    )
    assert actual_bill == expected_bill


def test_the_bills_own_columns_are_kept_beside_an_earlier_outputs(site):
    (site.directory / "edited.csv").write_text(
        "Withdrawn,MPN,Match status,Matched by,Buyer,Alternative 12 id\nx,TL074CDR,old,old,Kim,old"
    )
    site.check_output("bom", "edited.csv", "--out", "edited.parquet", "--k", 0)
    [row] = pq.read_table(site.directory / "edited.parquet").to_pylist()
    assert [*row.values()][:4] == ["x", "TL074CDR", "Kim", "matched"]
    assert "old" not in row.values()


def test_a_filter_restricts_only_the_alternatives(site):
    arguments = "--out", "out.parquet", "--filter", "Voltage Rating=50V..", "--json"
    assert json.loads(site.check_output("bom", "bill.csv", *arguments))["matched"] == 2
    row = pq.read_table(site.directory / "out.parquet").to_pylist()[0]
    assert [row[f"{name} id"] for name in ("Matched", "Alternative 1", "Alternative 2")] == [
        "C9",
        "C3",
        None,
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv", "--out", "new.txt"], ".csv, .xlsx, .parquet"),
        (["bill.csv", "--out", "./bill.csv"], "overwrite the input"),
        (["missing.csv", "--out", "new.csv"], "no file at missing.csv"),
        (["bill.csv", "--out", "new.csv", "--filter", "makr=YAGEO"], "`maker`"),
    ],
)
def test_a_rejected_command_writes_nothing(site, arguments, message):
    before = {path: path.read_bytes() for path in site.directory.glob("*.*")}
    result = site.run_command("bom", *arguments)
    assert result.code and message in result.err
    assert {path: path.read_bytes() for path in site.directory.glob("*.*")} == before
