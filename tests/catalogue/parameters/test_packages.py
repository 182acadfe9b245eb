import pytest

from partrec.catalogue.parameters.packages import normalize_package, parse_package

ALIASES = {
    "0603": "1608 metric|0603 (1608 Metric)|R0603|Resistor_SMD:R_0603_1608Metric|LED_0603|1608"
    "|C_0603_1608Metric_Pad1.08x0.95mm_HandSolder|603|EIA 0603|0603 [1608 Metric]",
    "0201": "0603 metric|C_0201_0603Metric|0201 (0603 Metric)",
    "0402": "R_0402_1005Metric|1005M",
    "1005": "",
    "0508": "Wide 0805 (2012 Metric), 0508",
    "0603x4": "0603*4|0603 X 4",
    "SOT-23": "SOT-23-3|TO-236|sot23|SOT-23(TO-236AB)|SOT-23-3_L2.9-W1.3-P1.90-LS2.4-BR"
    "|TO-236-3, SC-59, SOT-23-3",
    "SOT-23-5": "SOT-25|SC-74A, SOT-753|SOT23-5L",
    "SOT-23-6": "SOT-26",
    "SC-59": "SOT-346",
    "TSOT-23-5": "SOT-23-5 Thin, TSOT-23-5",
    "SOT-323": "SC-70, SOT-323",
    "SOT-363": "6-TSSOP, SC-88, SOT-363|SC70-6",
    "SMA": "DO-214AC|DO-214AC(SMA)|D_SMA",
    "SMB": "DO-214AA, SMB",
    "DO-221AC(SMA)": "",
    "SOD-123": "SOD123",
    "SOD-123FL": "",
    "TO-252": "DPAK|D-PAK(TO-252AA)|TO-252-2|TO-252-3, DPak (2 Leads + Tab), SC-63",
    "TO-263": "TO-263-3, D²Pak (2 Leads + Tab), TO-263AB",
    "TO-263-5": "D2PAK(TO-263-5)",
    "TO-220": "TO-220AB|TO220-3",
    "TO-220-2": "TO-220AC",
    "TO-220F": "TO-220-3 Full Pack",
    "SOIC-8": 'SO-8|8SOIC|8-SOIC (0.154", 3.90mm Width)|SOP-8-150mil|SOIC-8_3.9x4.9mm_P1.27mm',
    "SOIC-8-W5.3mm": "SOIC-8-208mil|SOIC-8_5.3x5.3x1.27P",
    "SOIC-8-EP": "SOIC-8-1EP_3.9x4.9mm_P1.27mm_EP2.29x3mm",
    "SOP-8": "SOP8",
    "SOIC-16": "SO-16",
    "SOIC-16-W7.5mm": "SOIC-16W|SOIC-16-300mil",
    "DIP-8": "PDIP-8|DIP-8_W7.62mm|8-DIP",
    "LQFP-48(7x7)": "48-LQFP (7x7)|LQFP-48_7x7mm_P0.5mm",
    "DFN-8(3x3)": "DFN-8_L3.0-W3.0-P0.65",
    "DFN-8(3x3)-P0.5mm": "DFN-8_3x3mm_P0.5mm",
    "CASE-A-3216": "CASE-A_3216|CASE-A-3216-18(mm)|CP_EIA-3216-18_Kemet-A",
    "SMD,D6.3xL7.7mm": "CP_Elec_6.3x7.7",
    "SMD3225-4P": "Crystal_SMD_3225-4Pin_3.2x2.5mm",
    "THT,P=2.54mm": "插件,P=2.54mm|直插，P=2.54MM|Through Hole, P=2.54mm",
    "THT-RA,P=2.54mm": "弯插,P=2.54mm",
}


@pytest.mark.parametrize("package", ALIASES)
def test_aliases_have_one_canonical_name(package):
    names = filter(None, [package, *ALIASES[package].split("|")])
    actual = {name: normalize_package(name) for name in names}
    assert actual == dict.fromkeys(actual, package)


@pytest.mark.parametrize("text", ["-", "", " ", "N/A", "SMD", "SMD-4P", "插件", "Through hole"])
def test_placeholders_and_mounting_types_are_no_package(text):
    assert normalize_package(text) is None


@pytest.mark.parametrize("text", ["4148", "1N4148", "SO", "100nF", "LM358", "TO", "74HC595"])
def test_free_text_is_a_package_only_if_it_is_a_standard_name(text):
    assert parse_package(text) is None
