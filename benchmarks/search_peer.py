"""Tantivy as the peer of search: BM25, with a prefix and a fuzzy clause on the part number.

It needs the package `tantivy`, release 0.22, which is not a dependency of the project.
"""

import json
import re
import time
from pathlib import Path

import pyarrow.parquet as pq
import tantivy

_BUILD_FILE = "build.json"
_HEAP_SIZE = 1_000_000_000
_TEXT_COLUMNS = ("componentNumber", "maker", "family", "style")
_PREFIX_BOOST, _FUZZY_BOOST = 20.0, 10.0


class TantivyPeer:
    """The index in `directory` is built on first use, and reused with its recorded build time."""

    def __init__(self, directory: Path, catalogue_file: Path) -> None:
        builder = tantivy.SchemaBuilder()
        builder.add_unsigned_field("position", stored=True)
        builder.add_text_field("number", tokenizer_name="raw", index_option="basic")
        builder.add_text_field("text", index_option="freq")
        self._schema = builder.build()
        directory.mkdir(parents=True, exist_ok=True)
        index = tantivy.Index(self._schema, str(directory))
        if not (directory / _BUILD_FILE).exists():
            started = time.process_time()
            _add_documents(index, catalogue_file)
            (directory / _BUILD_FILE).write_text(json.dumps(time.process_time() - started))
        self.build_cpu_seconds = json.loads((directory / _BUILD_FILE).read_text())
        index.reload()
        self._searcher = index.searcher()

    def search(self, text: str, part_number: str) -> list[int]:
        """The file positions of the top 10. It is told the `part_number`, and counts no total."""
        query, schema = tantivy.Query, self._schema
        clauses = [
            query.term_query(schema, "text", word, index_option="freq")
            for word in re.findall(r"[^\W_]+", text.lower())
        ]
        if len(key := _normalize_number(part_number)) > 3:
            prefix = query.fuzzy_term_query(schema, "number", key, distance=0, prefix=True)
            fuzzy = query.fuzzy_term_query(schema, "number", key, distance=1)
            clauses.append(query.boost_query(prefix, _PREFIX_BOOST))
            clauses.append(query.boost_query(fuzzy, _FUZZY_BOOST))
        disjunction = query.boolean_query([(tantivy.Occur.Should, clause) for clause in clauses])
        hits = self._searcher.search(disjunction, 10, count=False).hits
        return [self._searcher.doc(address).get_first("position") for _, address in hits]


def _add_documents(index: tantivy.Index, catalogue_file: Path) -> None:
    writer = index.writer(_HEAP_SIZE, 1)
    writer.delete_all_documents()
    position = 0
    for batch in pq.ParquetFile(catalogue_file).iter_batches():
        columns = (batch[name].to_numpy(False) for name in (*_TEXT_COLUMNS, "parameters"))
        for *texts, parameters in zip(*columns, strict=True):
            document = tantivy.Document()
            document.add_unsigned("position", position)
            document.add_text("number", _normalize_number(texts[0]))
            document.add_text("text", " ".join([*texts, *json.loads(parameters).values()]))
            writer.add_document(document)
            position += 1
    writer.commit()
    writer.wait_merging_threads()


def _normalize_number(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.upper())
