"""The `demo` command."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import SettingsError
from . import runs
from .common import load_workspace_settings, print_message
from .request_options import load_recommender

if TYPE_CHECKING:
    from ..recommender.recommender import Recommender

_SETTINGS = """\
# The demo's settings. `partrec init` in another directory writes all settings, with comments.

[catalogue]
extra_columns = ["stock"]

# What a signed-in user last stated in `application` filters their recommendations.
[requirements.fields]
radiationMinimum = { target = "Total Ionizing Dose", operator = "at_least", unit = "krad" }
quality = { target = "qualified", values = { Space = true, Military = true } }
"""
_QUERY = "0.1uF X7R 0603"
_RESULT_COUNT = 5
_CONSIDERED_USER_COUNT = 10

commands = typer.Typer()


@commands.command()
def demo(
    directory: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("partrec-demo")
) -> None:
    """Run the pipeline on a synthetic site; show a search, alternatives and recommendations."""
    from ..analytics.dashboard.paths import get_page_uri
    from ..core.settings import SETTINGS_FILE
    from ..pipeline.workspace import create_workspace
    from ..samples.generate import NOTICE_FILE, generate

    config = directory / SETTINGS_FILE
    if not (directory / NOTICE_FILE).exists():
        if directory.is_dir() and any(directory.iterdir()):
            raise SettingsError(f"{directory} is not empty; specify a new directory for the demo.")
        print_message(f"Generating synthetic logs and a catalogue in {directory}")
        generate(directory, impressions=True)
    if not config.exists():
        config.write_text(_SETTINGS)
    create_workspace(directory)
    runs.run(config=config)
    settings = load_workspace_settings(config)
    _print_examples(load_recommender(settings))
    print_message(f"\nThe dashboard is {get_page_uri(settings.paths)}")
    print_message(f"\nNext, in {shlex.quote(str(directory))}:")
    print_message("  partrec dashboard")
    print_message(
        '  partrec query "SELECT searchText, count(*) FROM searches GROUP BY 1 ORDER BY 2 DESC"'
    )
    print_message("  partrec serve")


def _print_examples(recommender: "Recommender") -> None:
    from ..recommender.api import Prediction, parse_instance
    from ..samples.logs import list_busiest_users
    from .prediction_output import print_prediction

    def print_example(command: str, **fields: Any) -> Prediction:
        instance = parse_instance(fields | {"k": _RESULT_COUNT})
        prediction = recommender.predict(instance)
        print_message(f"\npartrec {command} --k {_RESULT_COUNT}")
        print_prediction(instance, prediction)
        return prediction

    def has_upgrade(part_id: str) -> bool:
        parts = recommender.predict({"similar_to": part_id, "k": _RESULT_COUNT}).components
        return any(part.match and part.match.grade == "upgrade" for part in parts)

    def count_requirements(user_id: str) -> int:
        return len(recommender.predict({"user_id": user_id, "k": 1}).requirements or ())

    results = print_example(f"search {_QUERY}", query=_QUERY).components
    if part_id := max((part.componentId for part in results), key=has_upgrade, default=None):
        print_example(f"recommend --similar-to {part_id}", similar_to=part_id)
    user_id = max(list_busiest_users(_CONSIDERED_USER_COUNT), key=count_requirements)
    print_example(f"recommend --user {user_id}", user_id=user_id)
