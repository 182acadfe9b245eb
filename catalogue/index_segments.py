"""The indexes of a catalogue version, and the inputs that each one depends on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..core.digest import compute_digest
from ..core.report import Report
from .alternatives import builder as alternatives_builder
from .alternatives.index import INDEX_VERSION as ALTERNATIVES_VERSION
from .alternatives.rules import read_rules
from .alternatives.settings import AlternativesSettings
from .columns import ID_COLUMN
from .item_store import ALTERNATIVES_DIRECTORY, PARAMETERS_DIRECTORY, SEARCH_DIRECTORY, ItemStore
from .parameters import builder as parameter_builder
from .parameters.index import INDEX_VERSION as PARAMETERS_VERSION
from .parameters.index import ParameterIndex
from .part_files import PartFiles
from .requirement_settings import RequirementSettings
from .requirements import REQUIREMENTS_DIRECTORY, RequirementMapping, write_requirement_mapping
from .search import builder as search_builder
from .search.index import INDEX_VERSION as SEARCH_VERSION
from .segments import Segment

INDEX_VERSIONS = {
    PARAMETERS_DIRECTORY: PARAMETERS_VERSION,
    ALTERNATIVES_DIRECTORY: ALTERNATIVES_VERSION,
    SEARCH_DIRECTORY: SEARCH_VERSION,
}


@dataclass
class IndexOptions:
    """The settings of a catalogue version. Raises SettingsError if the rules file is invalid."""

    alternatives: AlternativesSettings = field(default_factory=AlternativesSettings)
    requirements: RequirementSettings = field(default_factory=RequirementSettings)

    def __post_init__(self) -> None:
        self.rules = read_rules(self.alternatives.rules)

    def compute_digest(self) -> str:
        """Changes with the options, and with a release that builds an index differently."""
        settings = self.alternatives, self.requirements
        return compute_digest(settings, self.rules.fingerprint, INDEX_VERSIONS)


def plan_index_segments(
    parts: PartFiles, directory: Path, column_digests: Mapping[str, str], options: IndexOptions
) -> list[Segment]:
    """In build order. Each needs the item store in `directory`, and the segments before it."""

    def digest_inputs(columns: Iterable[str], *others: object) -> str:
        return compute_digest([column_digests.get(name) for name in (ID_COLUMN, *columns)], others)

    def write_parameters() -> Report:
        return parameter_builder.write_parameter_index(
            directory / PARAMETERS_DIRECTORY, ItemStore(directory), parts.read_parameters()
        )

    def write_alternatives() -> Report:
        return alternatives_builder.write_alternatives_index(
            directory / ALTERNATIVES_DIRECTORY, *_open_parameter_index(directory), options.rules
        )

    def write_search() -> Report:
        return search_builder.write_search_index(
            directory / SEARCH_DIRECTORY, *_open_parameter_index(directory)
        )

    parameters_digest = digest_inputs(parameter_builder.INPUT_COLUMNS, PARAMETERS_VERSION)
    alternatives_digest = digest_inputs(
        alternatives_builder.select_input_columns(parts.schema.names, options.rules),
        ALTERNATIVES_VERSION,
        parameters_digest,
        options.rules.fingerprint,
    )
    search_digest = digest_inputs(search_builder.INPUT_COLUMNS, SEARCH_VERSION, parameters_digest)
    return [
        Segment(PARAMETERS_DIRECTORY, parameters_digest, write_parameters),
        Segment(ALTERNATIVES_DIRECTORY, alternatives_digest, write_alternatives),
        Segment(SEARCH_DIRECTORY, search_digest, write_search),
        Segment(
            REQUIREMENTS_DIRECTORY,
            compute_digest(options.requirements),
            partial(write_requirement_mapping, directory, options.requirements),
        ),
    ]


def list_requirement_problems(directory: Path) -> list[str]:
    """One message for each requirement that the version in `directory` cannot apply."""
    store, parameter_index = _open_parameter_index(directory)
    return RequirementMapping(directory, store.columns, parameter_index).list_problems()


def _open_parameter_index(directory: Path) -> tuple[ItemStore, ParameterIndex]:
    store = ItemStore(directory)
    return store, ParameterIndex(directory / PARAMETERS_DIRECTORY, store)
