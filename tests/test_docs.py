"""What the manual names must exist: files, headings, settings, commands and their options."""

import re
import tomllib
from pathlib import Path

import pytest
import typer

from partrec.analytics.hotzones.settings import HotzoneSettings
from partrec.cli.main import app
from partrec.pipeline.config.settings import Settings, convert_settings, get_field_types

ROOT = Path(__file__).parents[1]
DOCS = sorted(ROOT.glob("docs/*.md"))
PAGES = [*ROOT.glob("*.md"), *DOCS, *ROOT.glob("examples/*/README.md")]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_ENDINGS = {"csv", "geojson", "html", "json", "parquet", "xlsx"}  # catalogue.csv is no setting

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", page.read_text())


def blocks(page, language):
    return [code for kind, code in FENCED.findall(page.read_text()) if kind == language]


def spans(page):
    return re.findall(r"`([^`]+)`", prose(page).replace("\n", " "))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_settings_exist(page):
    sections = get_field_types(Settings) | get_field_types(HotzoneSettings)
    for span in spans(page):
        named = re.match(r"(\w+)\.(\w+)( |$)", span)
        if named and named[1] in sections and named[2] not in FILE_ENDINGS:
            assert named[2] in get_field_types(sections[named[1]]), span
    for code in blocks(page, "toml"):
        convert_settings(tomllib.loads(code), Settings)  # raises at a wrong key or value


@each_page
def test_commands_and_their_options_exist(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    root = typer.main.get_command(app)
    for text in [*lines, *spans(page)]:
        for call in re.findall(r"(?:^|&& )partrec ([^#&|]+)", text):
            command, words = root, call.split()
            while hasattr(command, "commands") and words and not words[0].startswith("-"):
                assert words[0] in command.commands, text
                command = command.commands[words.pop(0)]
            if not command.context_settings.get("ignore_unknown_options"):
                known = {
                    name for each in command.params for name in each.opts + each.secondary_opts
                }
                assert set(re.findall(r"(?<!\S)--[\w-]+", call)) <= {*known, "--help"}, text


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in DOCS if f"(docs/{page.name})" not in readme] == []


def test_the_settings_page_lists_every_section():
    listed = re.findall(r"^\| `\[(\w+)\]`", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert listed == list(get_field_types(Settings))
