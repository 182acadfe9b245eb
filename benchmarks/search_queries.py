"""The queries of the search benchmark, and their relevance judged on the catalogue file alone."""

import csv
import json
import random
import re
import string
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

Part = dict[str, Any]

QUERIES_PATH = "data/parts/bom_queries.csv"  # within the shared directory
# Each matches from tens of thousands to millions of parts.
BROAD_QUERIES = (
    "resistor|capacitor|connector|oscillator|smd|ceramic capacitor|through hole|vishay|kemet cap"
    "|0603|1%|50V|x7r|gold|mosfet|thin film resistor 0805|SIT|RN73|100|1002"
).split("|")
_VALUE_PARAMETERS = ("Resistance", "Capacitance", "Inductance")
_MIN_TYPO_LENGTH = 6
_TYPO_CHARACTERS = string.ascii_uppercase + string.digits


class BomLine(NamedTuple):
    line_number: int  # the header is line 1
    category: str
    value: str
    footprint: str
    component_id: str

    @property
    def query(self) -> str:
        return f"{self.value} {self.footprint}"


class Typo(NamedTuple):
    text: str
    part_number: str


def read_bom_lines(shared: Path) -> list[BomLine]:
    with (shared / QUERIES_PATH).open(newline="", encoding="utf-8") as file:
        return [BomLine(number, *row) for number, row in enumerate(csv.reader(file), 1)][1:]


def read_parts(catalogue_file: Path, component_ids: set[str]) -> dict[str, Part]:
    ids = pa.array(component_ids, pa.string())
    return {
        part["componentId"]: part
        for batch in pq.ParquetFile(catalogue_file).iter_batches()
        for part in batch.filter(pc.is_in(batch["componentId"], ids)).to_pylist()
    }


def is_relevant(line: BomLine, chosen: Part, result: Part) -> bool:
    """A passive needs the chosen style and value; a named part, the stem that was typed."""
    if line.category == "passive":
        expected, actual = json.loads(chosen["parameters"]), json.loads(result["parameters"])
        names = [name for name in _VALUE_PARAMETERS if name in expected]
        has_value = bool(names) and actual.get(names[0]) == expected[names[0]]
        return has_value and result["style"] == chosen["style"]
    typed, chosen_number = _normalize(line.value), _normalize(chosen["componentNumber"])
    prefixes = (typed[:length] for length in range(len(typed), 0, -1))
    stem = next((prefix for prefix in prefixes if prefix in chosen_number), typed)
    return stem in _normalize(result["componentNumber"])


def sample_typos(numbers: pa.ChunkedArray, count: int, seed: int) -> list[Typo]:
    """Random part numbers with one random edit each, at any position.

    An edit that spells another part's number stays in the sample.
    """
    rng = random.Random(seed)
    typos: list[Typo] = []
    while len(typos) < count:
        number = numbers[rng.randrange(len(numbers))].as_py()
        if len(_normalize(number)) >= _MIN_TYPO_LENGTH:
            index, character = rng.randrange(len(number)), rng.choice(_TYPO_CHARACTERS)
            head, tail = number[:index], number[index:]
            edits = (
                character + tail[1:],
                character + tail,
                tail[1:],
                tail[1:2] + tail[0] + tail[2:],
            )
            if (text := head + edits[len(typos) % len(edits)]) != number:
                typos.append(Typo(text, number))
    return typos


def _normalize(text: str) -> str:
    return re.sub("[^A-Z0-9]", "", text.upper())
