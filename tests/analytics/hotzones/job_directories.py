"""A working directory with small input tables, in which to run `partrec hotzones`."""

import json

import pyarrow.parquet as pq

from tests.workspaces import call_partrec

DEGREE_KM = 111.195
GAZETTEER = """\
USPS\tGEOID\tNAME\tINTPTLAT\tINTPTLONG        \n\
AL\t01003\tShore County\t30.5\t-87.5        \n\
AL\t01097\tBay County\t30.5\t-88.0        \n\
AK\t02020\tNorth Borough\t61.0\t-149.0        \n\
KS\t20169\tPlains County\t39.0\t-97.5        \n\
"""


class JobDirectory:
    def __init__(self, path):
        self.path = path

    def write_lines(self, name, *lines):
        (self.path / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return name

    def call_command(self, *arguments):
        return call_partrec("hotzones", *arguments, cwd=self.path)

    def run_job(self, *arguments):
        """Run the command, assert that it succeeds, and return its JSON summary."""
        result = self.call_command(*arguments, "--json")
        assert result.code == 0, result.err
        return json.loads(result.out)

    def get_error(self, *arguments, code):
        result = self.call_command(*arguments)
        assert (result.code, result.err.count("\n")) == (code, 1), result
        return result.err

    def read_rows(self, name, *columns, out="hotzones"):
        table = pq.read_table(self.path / out / f"{name}.parquet")
        return [tuple(row[column] for column in columns) for row in table.to_pylist()]
