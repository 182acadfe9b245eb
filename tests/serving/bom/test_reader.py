import pytest

from partrec.core.errors import DataError, SettingsError
from partrec.core.tabular.table_files import TextEncoding
from partrec.serving.bom import reader
from partrec.serving.bom.columns import parse_column_options
from partrec.serving.bom.reader import StatedPart, read_bill

FOOTPRINT = "Resistor_SMD:R_0603_1608Metric"
RESISTOR = StatedPart(values=("10k",), footprint=FOOTPRINT, reference_prefix="R")
KICAD_TITLE = '"Source:","a.kicad_sch"\n"Date:","Mon 01 May 2023"\n"Component Count:","2"\n'
# The text of an export, and the part and fitted state of each of its lines.
EXPORTS = {
    "KiCad, grouped with footprints": (
        f'{KICAD_TITLE}"Ref","Qnty","Value","Cmp name","Footprint","Description","Vendor","DNP"\n'
        f'"R1, R2, ","2","10k","R","{FOOTPRINT}","Resistor","",""\n'
        f'"R3, ","1","10k","R","{FOOTPRINT}","Resistor","","DNP"\n',
        [(RESISTOR, True), (RESISTOR, False)],
    ),
    "KiCad, individual and collated": (
        f"{KICAD_TITLE}\nIndividual Components:\n\nItem,Qty,Reference(s),Value,Footprint\n"
        f",,R1,10k,{FOOTPRINT}\n\n\nCollated Components:\n\nItem,Qty,Reference(s),Value,Footprint\n"
        f"1,1,R1,10k,{FOOTPRINT}\n",
        [(RESISTOR, True)] * 2,
    ),
    "KiCad's board editor, whose rows are longer than its header": (
        '"Id";"Designator";"Footprint";"Quantity";"Designation";"Supplier and ref";\n'
        f'1;"R1,R2";"{FOOTPRINT}";2;"10k";;;\n',
        [(RESISTOR, True)],
    ),
    "KiBoM, with totals below": (
        f"References,Value,Footprint\nR1 R2,10k (DNF),{FOOTPRINT}\n\nComponent Count:,2\n",
        [(RESISTOR, False)],
    ),
    "A spreadsheet, with a pasted number and a total": (
        "MPN,Qty\nLM358DR\u200b ,2\nTotal,2\n",
        [(StatedPart(numbers=(("LM358DR", ""),)), True)],
    ),
    "Altium": (
        "Line #,Designator,Fitted,Manufacturer 2,Manufacturer Part Number 2,Manufacturer 1,"
        "Manufacturer Part Number 1,Supplier Part Number 1\n"
        "1,U1,Not Fitted,onsemi,LM358DG,TI,LM358DR,1234567\n",
        [
            (
                StatedPart(
                    numbers=(("LM358DR", "TI"), ("LM358DG", "onsemi")),
                    maker="TI",
                    reference_prefix="U",
                ),
                False,
            )
        ],
    ),
    "Digi-Key": (
        "Index,Quantity,DigiKey Part #,Manufacturer Part Number,Description,Extended Price\n"
        '1,"1,000",296-1014-1-ND,LM358DR,IC OPAMP,$4.20\n,,,,Subtotal,$4.20\n',
        [(StatedPart(ids=("296-1014-1-ND",), numbers=(("LM358DR", ""),)), True)],
    ),
    "JLCPCB": (
        "Comment,Designator,Footprint,JLCPCB Part #（optional）\n~,C1,0603,C14663\n",
        [(StatedPart(ids=("C14663",), footprint="0603", reference_prefix="C"), True)],
    ),
}


def read_text(tmp_path, text, *options, encoding="utf-8"):
    (tmp_path / "bill.csv").write_text(text, encoding)
    overrides = parse_column_options(options)
    return read_bill(str(tmp_path / "bill.csv"), overrides, TextEncoding(encoding))


@pytest.mark.parametrize("exporter", EXPORTS)
def test_each_exporters_lines_are_read(tmp_path, exporter):
    text, expected = EXPORTS[exporter]
    bill = read_text(tmp_path, text)
    assert [(row.part, row.is_fitted) for row in bill.rows if row.part] == expected
    assert len(bill.title_rows) + 1 + len(bill.rows) == text.count("\n")


def test_easyedas_utf16_with_tabs_is_read(tmp_path):
    text = "ID\tName\tDesignator\tSupplier Part\n1\t4.7µF\tC1\tC19666\n"
    [row] = read_text(tmp_path, text, encoding="utf-16").rows
    assert row.part == StatedPart(ids=("C19666",), values=("4.7µF",), reference_prefix="C")


def test_an_option_gives_a_column_its_role(tmp_path):
    [row] = read_text(tmp_path, "Artikel,Name\n0805,x\n", "id=artikel", "maker=Name").rows
    assert row.part == StatedPart(ids=("0805",), maker="x")
    with pytest.raises(SettingsError, match="did you mean 'Artikel'"):
        read_text(tmp_path, "Artikel,Name\n", "id=Artikl")
    with pytest.raises(SettingsError, match="The roles are id, number"):
        parse_column_options(["mpn=Artikel"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "--column number=HEADER"),
        ("Artikel,Menge\nLM358,1\n", "its header is Artikel, Menge"),
        ('Value,Qty\n"10k,1\n1k,2\n', "quote that is not closed"),
        ('Value,Qty\n"10k,1\njack 3.5",2\n', "is not closed on its row"),
        ("Value\n" + "10k\n" * 4, "over 3 rows"),
    ],
)
def test_an_unusable_bill_is_rejected_with_the_cause(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(reader, "MAX_ROW_COUNT", 3)
    with pytest.raises(DataError, match=message):
        read_text(tmp_path, text)
