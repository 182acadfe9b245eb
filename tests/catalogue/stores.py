"""Catalogue versions built from a few dicts, through the real reader and builders."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from partrec.catalogue.columns import OPTIONAL_COLUMNS
from partrec.catalogue.part_files import PartFiles
from partrec.catalogue.reader import convert_catalogue
from partrec.catalogue.settings import CatalogueSettings
from partrec.core.events import COMPONENT_FIELDS
from partrec.recommender.bundle.catalogue_builder import write_catalogue_store
from partrec.recommender.bundle.registry import ModelLocation
from partrec.recommender.recommender import Recommender


def write_parts(path, parts):
    """Convert dicts, in which `parameters` may be a dict and unknown keys are extra columns."""
    names = dict.fromkeys(name for part in parts for name in part)
    columns = {name: [_to_text(part.get(name)) for part in parts] for name in names}
    source = path.with_suffix(".source")
    pq.write_table(pa.table(columns, pa.schema(dict.fromkeys(names, pa.string()))), source)
    extra_columns = tuple(n for n in names if n not in (*COMPONENT_FIELDS, *OPTIONAL_COLUMNS))
    convert_catalogue(str(source), str(path), CatalogueSettings(extra_columns=extra_columns))
    return path


def build_store(directory, parts, withdrawn=(), **options):
    """Return the directory of the catalogue version. `options` go to `write_catalogue_store`."""
    directory.mkdir(parents=True, exist_ok=True)
    files = PartFiles(
        write_parts(directory / "active.parquet", parts),
        write_parts(directory / "withdrawn.parquet", withdrawn) if withdrawn else None,
    )
    manifest, _ = write_catalogue_store(files, directory / "store", **options)
    manifest.write(str(directory / "store"))
    return directory / "store"


def build_recommender(directory, parts, withdrawn=(), **options):
    """A Recommender that has the catalogue and no model."""
    store_directory = build_store(directory, parts, withdrawn, **options)
    return Recommender.load_from(ModelLocation(None, str(store_directory)), None)


def _to_text(value):
    return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
