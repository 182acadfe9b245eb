import re

import pytest

from partrec.core.errors import SettingsError
from partrec.pipeline.config.settings import Settings, get_field_types


def test_the_template_describes_every_setting_at_its_default(site):
    defaults, template = site.settings, (site.directory / "partrec.toml").read_text()
    described = re.findall(r"^# .*\n#(\w+) = ", template, re.MULTILINE)
    assert described == [
        key for section in get_field_types(Settings).values() for key in get_field_types(section)
    ]
    site.write_settings(re.sub(r"^#(?=\w)", "", template, flags=re.MULTILINE))
    assert site.settings == defaults


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (
            "[transform]\nmin_row = 2",
            "no setting transform.min_row; did you mean transform.min_rows?",
        ),
        ("[transfrom]\nmin_rows = 2", "no setting transfrom; did you mean transform?"),
        ('[paths]\ndate_order = "auto"', "did you mean logs.date_order?"),
        ("min_rows = 2", "did you mean transform.min_rows?"),
        (
            '[transform]\nsplit = "percentage"',
            "transform.split cannot be 'percentage'; did you mean 'percent'",
        ),
        ("[transform]\nmin_rows = 0", "transform.min_rows cannot be 0; expected int >= 1"),
        ('[transform]\nmin_rows = "2"', "expected int, got str"),
        (
            "[resources]\ncpus = { indexer = 2, trainer = 0 }",
            "resources.cpus.trainer cannot be 0; expected int >= 1.",
        ),
        ('[logs]\nfields = { ip = "addr", date = 7 }', "logs.fields.date cannot be 7; expected"),
        ("paths = 3", "paths cannot be 3"),
        ("[transform\n", "not valid TOML"),
    ],
)
def test_an_invalid_setting_is_named_with_a_suggestion(site, toml, message):
    site.write_settings(toml)
    with pytest.raises(SettingsError, match=re.escape(message)):
        assert site.settings


def test_paths_are_relative_to_the_settings_file(site):
    site.write_settings('[paths]\nlogs = "gs://bucket/logs"\ndata = "out"')
    (site.directory / "catalogue.parquet").touch()
    paths = site.settings.paths
    assert (paths.logs, paths.data) == ("gs://bucket/logs", str(site.directory / "out"))
    assert paths.catalogue == str(site.directory / "catalogue.parquet")
