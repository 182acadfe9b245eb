"""Commands on one person's data: forget and export."""

from typing import TYPE_CHECKING, Annotated, Optional

import typer

from ..core import uris
from .common import ConfigOption, load_workspace_settings, print_error, print_json, print_message

if TYPE_CHECKING:
    from ..pipeline.personal_data.erasure import ErasurePreview
    from ..pipeline.personal_data.identification import Person

commands = typer.Typer()

UserOption = Annotated[Optional[str], typer.Option(metavar="ID", help="The site's user id.")]
EmailOption = Annotated[
    Optional[str], typer.Option(metavar="ADDRESS", help="Includes the accounts that use it.")
]


@commands.command()
def forget(
    user: UserOption = None,
    email: EmailOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count what would be removed, and change nothing.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Erase a person, and exclude their events when logs are read again."""
    from ..core.report import format_count
    from ..pipeline.personal_data import erasure

    settings = load_workspace_settings(config)
    if dry_run:
        _print_preview(erasure.preview_erasure(settings.paths, user=user, email=email))
        return
    result = erasure.erase_user(settings, user=user, email=email)
    _print_matches(result.person)
    print_message(
        f"Removed {format_count(result.person.event_count, 'event')} from the warehouse, "
        f"their history from {format_count(result.history_count, 'retained model')}, "
        f"and the artifacts of {format_count(result.artifact_count, 'previous step')}."
    )
    if not (result.person.event_count or result.history_count):
        print_message("No stored data matched. Unless they were erased before, check the spelling.")
    print_message(
        "Their events will be excluded from future loads. The logs themselves are unchanged."
    )
    for warning in result.warnings:
        print_error(warning)


@commands.command()
def export(
    user: UserOption = None,
    email: EmailOption = None,
    out: Annotated[
        Optional[str], typer.Option(metavar="FILE", help="Write here instead of standard output.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Write everything that is stored about a person as JSON."""
    from ..core import storage
    from ..core.report import format_count
    from ..pipeline.personal_data.export import export_person

    result = export_person(load_workspace_settings(config).paths, user=user, email=email)
    if out:
        storage.write_json(out, result, is_private=True)
        print_message(
            f"Wrote {format_count(result.event_count, 'event')} to {uris.strip_credentials(out)}."
        )
    else:
        print_json(result)
    if versions := [model.version for model in result.models if model.histories is None]:
        print_error(f"The export lacks any history in corrupt model {', '.join(versions)}.")


def _print_preview(preview: "ErasurePreview") -> None:
    from ..core.report import format_count

    _print_matches(preview.person)
    print_message(
        f"Would remove {format_count(preview.person.event_count, 'event')} from the warehouse "
        f"and their history from {format_count(preview.history_count, 'retained model')}. "
        "Nothing was changed."
    )
    if preview.corrupt_file_count:
        print_error(
            f"Would discard {format_count(preview.corrupt_file_count, 'corrupt warehouse file')}, "
            "which these counts do not cover; `partrec run` rebuilds them from the logs."
        )
    if preview.corrupt_versions:
        print_error(f"Would delete corrupt model {', '.join(preview.corrupt_versions)}.")


def _print_matches(person: "Person") -> None:
    from ..core.report import format_count

    print_message(
        f"Found {format_count(person.account_count, 'account')}, "
        f"{format_count(person.session_count, 'session')} and "
        f"{format_count(person.event_count, 'event')}."
    )
    if person.shared_event_count:
        print_message(
            f"Not included: {format_count(person.shared_event_count, 'event')} whose only link "
            "to this person is an id that many visitors share."
        )
