"""The quality and the coverage of `similar_to`, on the real catalogue and on two small ones."""

import csv
import json
import random
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.alternatives_judge import Part, find_rule, list_violations, parse_numbers
from benchmarks.harness import measure_partrec
from partrec.recommender.recommender import Recommender

Row = tuple[str, str, str]  # measure, result, target
_MAX_PRINTED_FAILURES = 12
# The header of each column, and the families in which descriptions state a value and ratings.
_SMALL_CATALOGUES = {
    "digikey.csv": (
        {"componentId": "digikey_pn", "family": "family", "style": "footprint"},
        r"^(Diodes - (Rectifiers - Single|Zener|Bridge)|Transistors - (Bipolar|FETs).*Single$)",
    ),
    "jlcpcb_2021.csv": (
        {"componentId": "lcsc", "family": "subcategory", "style": "package"},
        r"Capacitors|Resistor|HF Inductors",
    ),
}
_QUANTITY = re.compile(
    r"(?<![\w./])(?<!±(?=[\d.]+[pn][FH]))(\d+/\d+|[\d.]+[pnumkKM]?)(F|H|Ohms|V|A|W|%)(?!\w)"
)


class Catalogue:
    """The parts as the catalogue file has them."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        families = [name for name in pc.unique(table["family"]).to_pylist() if find_rule(name)]
        has_parameters = pc.not_equal(table["parameters"], "{}")
        self.judged = table.filter(
            pc.and_(pc.is_in(table["family"], pa.array(families)), has_parameters)
        )

    def sample_ids(self, count: int, among: pa.Array | None = None) -> list[str]:
        ids = self.judged["componentId"]
        ids = ids if among is None else ids.filter(pc.is_in(ids, among))
        return ids.take(random.Random(0).sample(range(len(ids)), min(count, len(ids)))).to_pylist()

    def get_parts(self, ids: list[str]) -> dict[str, Part]:
        rows = self._table.filter(pc.is_in(self._table["componentId"], pa.array(ids))).to_pylist()
        return {row["componentId"]: _to_part(row) for row in rows}

    def find_replaceable(self, parts: dict[str, Part]) -> set[str]:
        """The ids of those `parts` for which some other part of the family is acceptable."""
        groups = defaultdict(list)
        for part_id, part in parts.items():
            groups[part.family, part.style].append(part_id)
        pool = self.judged.filter(pc.is_in(self.judged["style"], pa.array({s for _, s in groups})))
        pool = pool.group_by(["family", "style", "parameters"]).aggregate(
            [("componentId", "count")]
        )
        candidates = defaultdict(list)
        for row in (row for batch in pool.to_batches(1 << 16) for row in batch.to_pylist()):
            if (key := (row["family"], row["style"])) in groups:
                candidates[key].append((row["parameters"], row["componentId_count"]))
        return {
            part_id
            for key, ids in groups.items()
            for part_id in ids
            if _has_acceptable(parts[part_id], candidates[key])
        }


def _has_acceptable(part: Part, candidates: list[tuple[str, int]]) -> bool:
    name, comparison = next(iter((find_rule(part.family) or {}).items()))
    if not (value := part.get_value(name)):
        return False
    match_count = 0
    needle = json.dumps(value, ensure_ascii=False) if comparison == "=" else ""
    for text, count in candidates:
        if needle in text and not list_violations(part, Part("", part.style, json.loads(text))):
            match_count += count
            if match_count > 1:  # the part itself is one
                return True
    return False


def _to_part(row: dict[str, str]) -> Part:
    return Part(row["family"], row["style"], json.loads(row["parameters"]))


def measure_quality(
    recommender: Recommender, catalogue: Catalogue, groups: dict[str, list[str]]
) -> Iterator[Row]:
    """`groups` are the ids of the original parts, by the name of the sample."""
    results = {
        part_id: recommender.predict({"similar_to": part_id}).components
        for ids in groups.values()
        for part_id in ids
    }
    parts = catalogue.get_parts([*results, *(c.componentId for r in results.values() for c in r)])
    replaceable = catalogue.find_replaceable({part_id: parts[part_id] for part_id in results})
    failures, violations, graded_count = {}, [], 0
    for part_id, components in results.items():
        for rank, component in enumerate(components):
            is_graded = component.match is not None and component.match.grade != "similar"
            graded_count += is_graded
            if names := list_violations(parts[part_id], parts[component.componentId]):
                description = f"{part_id} -> {component.componentId}: " + "; ".join(
                    _describe_values(name, parts[part_id], parts[component.componentId])
                    for name in names
                )
                violations += [description] * is_graded
                if not rank and part_id in replaceable:
                    failures[part_id] = description
    for name, ids in groups.items():
        outcomes = [bool(results[i]) and i not in failures for i in ids if i in replaceable]
        yield f"First result acceptable, {name}", _format_fraction(outcomes), "98%"
    yield "Graded results that break a rule", f"{len(violations)} of {graded_count:,}", "None"
    for title, lines in (("Unacceptable", [*failures.values()]), ("Breaks a rule", violations)):
        yield from ((title, line, "") for line in lines[:_MAX_PRINTED_FAILURES])


def _describe_values(name: str, *parts: Part) -> str:
    values = (part.style if name == "style" else part.get_value(name) for part in parts)
    return f"{name} {' / '.join(map(str, values))}"


def measure_coverage(recommender: Recommender, ids: list[str]) -> Iterator[Row]:
    index, store = recommender.catalogue.alternatives, recommender.catalogue.store
    assert index is not None
    rows = [store.find_rows(part_id)[0] for part_id in ids]
    has_rule = [index.get_rule_name(row) is not None for row in rows]
    yield "Parts with parameters to which a rule applies", _format_fraction(has_rule), "90%"
    can_grade = {row: index.create_comparator(row).can_grade for row in rows}
    yield "... that also state all that a grade needs", _format_fraction([*can_grade.values()]), ""
    packaged = [can_grade[row] for row in rows if index.parameters.get_package(row)]
    yield "... among those that name a package", _format_fraction(packaged), ""


def measure_small_catalogues(shared: Path) -> Iterator[Row]:
    for name, (columns, families) in _SMALL_CATALOGUES.items():
        with (path := shared.resolve() / "data/parts" / name).open() as file:
            rows = {row[columns["componentId"]]: row for row in csv.DictReader(file)}
        parts = {
            part_id: (row[columns["family"]], row[columns["style"]], _read_description(row))
            for part_id, row in rows.items()
        }
        duplicate_counts = Counter(map(repr, parts.values()))
        ids = [i for i, p in parts.items() if re.search(families, p[0]) and len(p[2]) > 1]
        outcomes, violation_count, graded_count = [], 0, 0
        with tempfile.TemporaryDirectory() as directory:
            recommender = _build_recommender(Path(directory), path, columns)
            for part_id in ids:
                components = recommender.predict({"similar_to": part_id}).components
                verdicts = [_meets(parts[part_id][2], parts[c.componentId][2]) for c in components]
                if duplicate_counts[repr(parts[part_id])] > 1:
                    outcomes.append(any(verdicts[:1]))
                for component, verdict in zip(components, verdicts, strict=True):
                    if component.match and component.match.grade != "similar":
                        graded_count += 1
                        violation_count += not verdict
        result = _format_fraction(outcomes)
        yield f"{name}: first result acceptable, with a duplicate", result, "98%"
        result = f"{violation_count} of {graded_count:,}"
        yield f"{name}: graded results that break a rule", result, "None"


def _build_recommender(directory: Path, path: Path, columns: dict[str, str]) -> Recommender:
    headers = "".join(f'{name} = "{header}"\n' for name, header in columns.items())
    settings = f"[paths]\ncatalogue = {json.dumps(str(path))}\n[catalogue.columns]\n{headers}"
    (directory / "partrec.toml").write_text(settings)
    measure_partrec("init", cwd=directory)
    measure_partrec("run", cwd=directory)
    return Recommender.load(directory)


def _read_description(row: dict[str, str]) -> dict[str, float | str]:
    """Quantities by unit, and the words that must be equal under the key `type`."""
    text = row["description"].replace("μ", "u").replace("Ω", "Ohms").replace("\u2126", "Ohms")
    text = re.sub(r"(\d)M([AW])", r"\1m\2", text)
    text = re.sub(r"^([\d.]+[kKM])(?= ±[\d.]+% [\d./]+W)", r"\1Ohms", text)  # `2K ±1% 1/2W`
    values: dict[str, float | str] = {}
    for number, unit in _QUANTITY.findall(text):
        numerator, _, divisor = number.partition("/")
        values[unit] = float(f"{parse_numbers(numerator + 'F')[0] / int(divisor or 1):.6g}")
    if values.keys() & {"F", "H"}:
        values.pop("Ohms", None)  # a series resistance, not the part's value
    if words := re.findall(r"\b(?:NPN|PNP|[NP]-CH|SCHOTTKY|ZENER|DARL|X[57]R|Y5V)\b", text):
        values["type"] = " ".join(words)
    return values


def _meets(original: dict, alternative: dict) -> bool:
    for unit, value in original.items():
        if unit not in alternative:
            return False
        is_rating = unit in "AW" or (unit == "V" and original.get("type") != "ZENER")
        is_better = (
            alternative[unit] > value if is_rating else unit == "%" and alternative[unit] < value
        )
        if alternative[unit] != value and not is_better:
            return False
    return True


def _format_fraction(outcomes: list[bool]) -> str:
    return f"{sum(outcomes) / max(len(outcomes), 1):.1%} of {len(outcomes):,}"
