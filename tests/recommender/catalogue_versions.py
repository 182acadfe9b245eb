import pyarrow.parquet as pq

from partrec.catalogue.part_files import PartFiles
from partrec.recommender.bundle.catalogue_builder import write_catalogue_store


def push_catalogue(registry, table, directory):
    directory.mkdir()
    pq.write_table(table, directory / "catalogue.parquet")
    manifest, _ = write_catalogue_store(
        PartFiles(directory / "catalogue.parquet"), directory / "store"
    )
    manifest.write(str(directory / "store"))
    registry.push_catalogue(str(directory / "store"), signature=directory.name)
