"""partrec.toml: its sections, parsing and validation."""


import tomllib
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec.structs import asdict, replace

from ...analytics.dashboard.settings import DashboardSettings
from ...catalogue.alternatives.settings import AlternativesSettings
from ...catalogue.requirement_settings import RequirementSettings
from ...catalogue.settings import CatalogueSettings
from ...components.beam.settings import BeamSettings
from ...core import uris
from ...core.byte_order_mark import strip_bom
from ...core.errors import SettingsError, suggest_name
from ...core.gcp.clients import GcpSettings
from ...core.retention_settings import RetentionSettings
from ...core.settings import Paths, Section, resolve_uri
from ...evaluation.settings import GateSettings
from ...ingest.logs.settings import LogSettings
from ...ingest.privacy.settings import PrivacySettings
from ...recommender.ann.settings import IndexSettings
from ...recommender.bundle.settings import RegistrySettings
from ...serving.settings import ServerSettings
from ...serving.vertex.settings import EndpointSettings
from ...trainer.settings import TrainingSettings
from ...transform.settings import TransformSettings
from ...warehouse.bigquery.settings import BigQuerySettings
from .orchestrator import OrchestratorSettings
from .resources import ResourceSettings

S = TypeVar("S", bound=Section)
_CATALOGUE_NAMES = ("catalogue.csv", "catalogue.parquet", "catalogue.xlsx")


class Settings(Section, frozen=True):
    paths: Paths = Paths()
    logs: LogSettings = LogSettings()
    privacy: PrivacySettings = PrivacySettings()
    catalogue: CatalogueSettings = CatalogueSettings()
    alternatives: AlternativesSettings = AlternativesSettings()
    requirements: RequirementSettings = RequirementSettings()
    transform: TransformSettings = TransformSettings()
    training: TrainingSettings = TrainingSettings()
    index: IndexSettings = IndexSettings()
    gate: GateSettings = GateSettings()
    registry: RegistrySettings = RegistrySettings()
    server: ServerSettings = ServerSettings()
    analytics: DashboardSettings = DashboardSettings()
    retention: RetentionSettings = RetentionSettings()
    beam: BeamSettings = BeamSettings()
    gcp: GcpSettings = GcpSettings()
    bigquery: BigQuerySettings = BigQuerySettings()
    endpoint: EndpointSettings = EndpointSettings()
    orchestrator: OrchestratorSettings = OrchestratorSettings()
    resources: ResourceSettings = ResourceSettings()


def get_field_types(section: type[Section]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(section)}


def load_settings(file: Path) -> Settings:
    """The file's settings, with every path made absolute."""
    if not file.exists():
        raise SettingsError(
            f"There is no {file}; run `partrec init` here, or name the file with --config."
        )
    settings = convert_settings(read_toml(file), Settings)
    workspace, alternatives = file.resolve().parent, settings.alternatives
    settings = replace(
        settings,
        paths=_resolve_paths(settings.paths, workspace),
        alternatives=replace(alternatives, rules=resolve_uri(alternatives.rules, workspace)),
    )
    return add_endpoint_limits(add_beam_options(settings))


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(strip_bom(file.read_text("utf-8")))
    except ValueError as error:
        raise SettingsError(f"{file} is not valid TOML: {error}.") from None


def convert_settings(table: dict[str, Any], root: type[S]) -> S:
    """Validate a file's tables against `root`. A SettingsError names the invalid setting."""
    return _convert_section(table, root, "", root)


def _convert_section(
    table: dict[str, Any], section: type[S], prefix: str, root: type[Section]
) -> S:
    field_types = get_field_types(section)
    values = {}
    for key, value in table.items():
        name = prefix + key
        if key not in field_types:
            raise SettingsError(
                f"There is no setting {name}; did you mean {_suggest_key(name, root)}?"
            )
        if _is_section(field_types[key]) and isinstance(value, dict):
            values[key] = _convert_section(value, field_types[key], f"{name}.", root)
        else:
            values[key] = _convert_value(value, field_types[key], name)
    return section(**values)


def _convert_value(value: Any, field_type: Any, name: str) -> Any:
    base_type = get_args(field_type)[0] if get_origin(field_type) is Annotated else field_type
    if get_origin(base_type) is dict and isinstance(value, dict):
        for key, entry in value.items():  # msgspec's error omits the key
            _convert_value(entry, get_args(base_type)[1], f"{name}.{key}")
    try:
        return msgspec.convert(value, field_type)
    except msgspec.ValidationError as error:
        raise SettingsError(
            f"{name} cannot be {value!r}; {_format_hint(value, base_type, error)}"
        ) from None


def _is_section(field_type: Any) -> bool:
    return isinstance(field_type, type(Section))


def _suggest_key(name: str, root: type[Section]) -> str:
    sections = get_field_types(root)
    keys = {
        f"{section}.{key}": key
        for section, field_type in sections.items()
        if _is_section(field_type)
        for key in get_field_types(field_type)
    }
    # Prefer the same key in another section to a similar key.
    same_key_names = [
        full_name for full_name, key in keys.items() if key == name.rpartition(".")[2]
    ]
    return suggest_name(name, same_key_names or (keys if "." in name else sections))


def _format_hint(value: Any, field_type: Any, error: Exception) -> str:
    if get_origin(field_type) is Literal:
        choices = [str(choice) for choice in get_args(field_type)]
        return f"did you mean {suggest_name(str(value), choices)!r} (one of {', '.join(choices)})?"
    return str(error).replace("Expected", "expected", 1).replace("`", "") + "."


def _resolve_paths(paths: Paths, workspace: Path) -> Paths:
    make_absolute = partial(resolve_uri, base_directory=workspace)
    default_names = [name for name in _CATALOGUE_NAMES if (workspace / name).exists()]
    if len(default_names) > 1 and not paths.catalogue:
        raise SettingsError(
            f"There are both {' and '.join(default_names[:2])}; name one in paths.catalogue."
        )
    return msgspec.structs.replace(
        paths,
        logs=make_absolute(paths.logs),
        catalogue=make_absolute(paths.catalogue or "".join(default_names)),
        restricted=make_absolute(paths.restricted),
        data=make_absolute(paths.data),
        module=make_absolute(paths.module),
    )


def add_beam_options(settings: Settings) -> Settings:
    """Validate the runner, and prepend the options that follow from other sections."""
    beam = settings.beam
    beam.require_supported_runner()
    if any(option.partition("=")[0] == "--runner" for option in beam.options):
        raise SettingsError("beam.options cannot name the runner; set beam.runner.")
    if beam.uses_direct_runner:
        return settings
    derived_options = (_get_dask_options if beam.uses_dask else _get_dataflow_options)(settings)
    options = [f"--{name}={value}" for name, value in derived_options.items() if value]
    return replace(settings, beam=replace(beam, options=(*options, *beam.options)))


def _get_dask_options(settings: Settings) -> dict[str, str]:
    paths = settings.paths
    if settings.beam.options:
        raise SettingsError("Beam's Dask runner takes no options; remove beam.options.")
    return {
        "temp_location": uris.join(paths.staging, "dask"),
        # A URL is the same on every machine, and may contain credentials.
        "logs_location": paths.logs if uris.is_local(paths.logs) else "",
    }


def _get_dataflow_options(settings: Settings) -> dict[str, str]:
    paths, orchestrator = settings.paths, settings.orchestrator
    for name in ("logs", "restricted", "data"):
        if uris.is_local(getattr(paths, name)):
            raise SettingsError(
                f"Dataflow's workers cannot read local files; set paths.{name} "
                "to a gs:// URI, or change beam.runner."
            )
    return {
        "project": settings.gcp.project,
        "region": settings.gcp.region,
        "sdk_container_image": orchestrator.image,
        "service_account_email": ""
        if orchestrator.host
        else orchestrator.service_account,  # not Kubernetes'
        "temp_location": uris.join(paths.staging, "dataflow"),
    }


def add_endpoint_limits(settings: Settings) -> Settings:
    """Pass only the non-default `max_*` limits, since a change of options forces a deployment."""
    endpoint, defaults = settings.endpoint, ServerSettings()
    limits = {
        name: value
        for name, value in asdict(settings.server).items()
        if name.startswith("max_") and value != getattr(defaults, name)
    }
    if not (endpoint.name and limits):
        return settings
    option = f"--server={msgspec.json.encode(limits).decode()}"
    return replace(settings, endpoint=replace(endpoint, options=(option, *endpoint.options)))
