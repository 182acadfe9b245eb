"""`search`, `recommend` and `batch` on a catalogue that has no model."""

import csv
import json

import pytest

from tests.serving.small_catalogue import create_catalogue_workspace


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return create_catalogue_workspace(tmp_path_factory.mktemp("commands"))


def list_ids(output):
    """The first column of the table, whose rows are the lines with aligned columns."""
    return [line.split()[0] for line in output.splitlines()[2:] if "  " in line]


def test_search_prints_a_page_the_total_the_interpretation_and_facets(site):
    output = site.check_output(
        *("search", "0.1uF", "0603", "xyzzy", "--sort", "-stock", "--offset", 1, "--k", 1),
        *("--facet", "maker"),
    )
    assert list_ids(output) == ["C3"]
    assert " 20 " in output.splitlines()[2]
    assert "Matches 2 to 2 of 3. Next page: --offset 2" in output
    assert "100nF" in output.partition("Read as: ")[2]
    assert "ignored: xyzzy" in output
    assert "maker: YAGEO (2), Samsung Electro-Mechanics (1)" in output


def test_search_takes_filters_with_units_and_prints_json(site):
    output = site.check_output("search", "capacitor", "--filter", "Voltage Rating=30V..", "--json")
    response = json.loads(output)
    assert [part["componentId"] for part in response["components"]] == ["C3"]
    assert (response["total"], response["source"], response["model_version"]) == (1, "search", None)


def test_search_explains_an_empty_page(site):
    assert "No part matches." in site.check_output("search", "LM358", "--filter", "maker=YAGEO")
    assert "past the 2 matches" in site.check_output("search", "LM358", "--offset", 2)


def test_catalogue_text_is_printed_as_text(site):
    assert r"=Littelfuse[bold]\x1b" in site.check_output("search", "SMAJ5.0A")


def test_recommend_prints_grades_and_differences(site):
    output = site.check_output("recommend", "--similar-to", "C1", "--min-grade", "upgrade")
    assert list_ids(output) == ["C2", "C3"]
    assert output.splitlines()[2].endswith("equivalent")
    assert output.splitlines()[3].endswith("Voltage Rating: 25V → 50V")
    output = site.check_output("recommend", "--similar-to", "C4", "--min-grade", "upgrade")
    assert "No eligible alternative is graded upgrade or better." in output


def test_recommend_returns_all_candidates_and_names_the_unknown(site):
    output = site.check_output("recommend", "--candidates", "U3, nothing, C1, R1")
    assert list_ids(output) == ["U3", "C1", "R1"]
    assert "Not recognised: nothing" in output
    output = site.check_output("recommend", "--candidates", "C1,C2,C3", "--sort", "-stock")
    assert list_ids(output) == ["C2", "C3", "C1"]


def run_batch(site, text, *options):
    (site.directory / "in.csv").write_text(text)
    return site.run_command("batch", "--input", "in.csv", "--out", "out.csv", *options)


def test_a_batch_mixes_searches_alternatives_and_candidates(site):
    text = (
        "Query,Similar to,Min grade,Candidates,Sort,Offset\n100nF,,,,stock,1\n,C1,,,,\n"
        ',C1,Equivalent,,,\n,C4,,,,\n,,,"R1, U3",,\n'
    )
    result = run_batch(site, text, "--min-grade", "upgrade")
    assert "5 instances" in result.out and "1 instance had no result" in result.out
    with (site.directory / "out.csv").open(encoding="utf-8-sig") as file:
        names = "instance", "rank", "componentId", "grade", "differences", "total"
        rows = [tuple(row[name] for name in names) for row in csv.DictReader(file)]
    assert [row[:5] for row in rows] == [
        ("0", "2", "C3", "", ""),
        ("0", "3", "C2", "", ""),
        ("1", "1", "C2", "equivalent", ""),
        ("1", "2", "C3", "upgrade", "Voltage Rating: 25V → 50V"),
        ("2", "1", "C2", "equivalent", ""),
        ("4", "1", "R1", "", ""),
        ("4", "2", "U3", "", ""),
    ]
    assert rows[0][5] == "3"


def test_a_batch_names_its_invalid_instance(site):
    result = run_batch(site, "query,similar_to\n100nF,\n100nF,C1\n")
    assert result.code and "Instance 1 (from 0): Set `similar_to` or `query`" in result.err
