"""The public data sets as partrec workspaces, and their evaluation examples."""

import argparse
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import get_latest_run_steps, measure_partrec
from benchmarks.sequence_logs import build_catalogue, write_logs

BEAUTY_WITHOUT_ATTRIBUTES, SRGNN = "beauty-ids", "srgnn"
AMAZON = {"beauty": "Beauty", "sports": "Sports_and_Outdoors", BEAUTY_WITHOUT_ATTRIBUTES: "Beauty"}
DATASET_NAMES = (*AMAZON, "diginetica", SRGNN)
_SRGNN_VALIDATION_SESSION_COUNT = 15_000


class BenchmarkExample(NamedTuple):
    history: list[str]  # oldest first
    target: str
    visitor: int | None = None  # an index into the training sequences


@dataclass(frozen=True)
class PublicData:
    """The test examples of a data set, or with `validation`, the ones to choose settings on.

    Amazon: a user's last view is the test and the one before it is for validation.
    Diginetica: of the later sessions, one quarter is the test and another is for validation.
    SR-GNN's split of Diginetica: every test line; validation withholds the last training sessions.
    """

    name: str
    shared: Path
    validation: bool = False

    @cached_property
    def sequences(self) -> list[list[str]]:
        """The training data of every model."""
        if self.name in AMAZON:
            return [sequence[:-2] for sequence in self._full_sequences]
        if self.name == SRGNN and self.validation:
            return self._full_sequences[:-_SRGNN_VALIDATION_SESSION_COUNT]
        return self._full_sequences

    @cached_property
    def examples(self) -> list[BenchmarkExample]:
        if self.name in AMAZON:
            end = -2 if self.validation else -1
            return [
                BenchmarkExample(sequence[:end], sequence[end], i)
                for i, sequence in enumerate(self._full_sequences)
            ]
        if self.name != SRGNN:
            sessions = self._read_sessions("test_valid")[2 if self.validation else 0 :: 4]
            sessions = [session for session in sessions if session[-1] not in session[:-1]]
        elif self.validation:
            sessions = [
                session[:end]
                for session in self._full_sequences[len(self.sequences) :: 4]
                for end in range(2, len(session) + 1)
            ]
        else:
            sessions = self._read_sessions("srgnn_test")
        return [BenchmarkExample(session[:-1], session[-1]) for session in sessions]

    @cached_property
    def catalogue(self) -> pa.Table:
        """The items to rank: all of Amazon's, and those of Diginetica's training sessions."""
        sequences = self._full_sequences if self.name in AMAZON else self.sequences
        attributes = {}
        if self.name in AMAZON and self.name != BEAUTY_WITHOUT_ATTRIBUTES:
            path = self.shared / f"data/amazon/{AMAZON[self.name]}_item2attributes.json"
            attributes = json.loads(path.read_text())
        item_ids = {item_id for sequence in sequences for item_id in sequence}
        return build_catalogue(sorted(item_ids), attributes)

    def write_workspace(self, directory: Path) -> None:
        """Write `sequences` as logs, and the catalogue, with default settings."""
        write_logs(directory, self.sequences, signed_in=self.name in AMAZON)
        csv.write_csv(self.catalogue, directory / "catalogue.csv")
        measure_partrec("init", cwd=directory)

    @cached_property
    def _full_sequences(self) -> list[list[str]]:
        if self.name not in AMAZON:
            return self._read_sessions("srgnn_train" if self.name == SRGNN else "train_valid")
        text = (self.shared / f"data/amazon/{AMAZON[self.name]}.txt").read_text()
        return [line.split()[1:] for line in text.splitlines()]

    def _read_sessions(self, name: str) -> list[list[str]]:
        text = (self.shared / f"data/diginetica/{name}.txt").read_text()
        return [line.split(",") for line in text.split()]


def get_artifact_path(workspace: Path, step: str, name: str) -> Path:
    return workspace / "data/runs" / get_latest_run_steps(workspace)[step]["outputs"][name]


def create_argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--shared",
        type=lambda text: Path(text).resolve(),
        required=True,
        help="the directory that contains data/amazon and data/diginetica (see docs/model.md)",
    )
    return parser
