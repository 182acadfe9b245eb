"""pyproject.toml declares what the packages import, and the lock file agrees with it."""

import ast
import sys
import tomllib
from importlib.metadata import distribution, distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
DECLARED = [*PYPROJECT["project"]["dependencies"], *EXTRAS["dask"], *EXTRAS["gcp"]]

NEVER_IMPORTED = {
    "aiohttp": "fsspec reads https:// with it",
    "click": "typer needs an upper bound",
    "dask": "Beam's Dask runner imports it",
    "google-auth-httplib2": "Beam reaches Dataflow with it",
    "grpcio-status": "kfp needs an upper bound",
    "httptools": "uvicorn parses with it",
    "plotly": "the pages embed its JavaScript",
    "uvloop": "uvicorn runs on it",
}


def parse_requirements(lines):
    return {canonicalize_name(entry.name): entry for entry in map(Requirement, lines)}


def find_imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text())):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, 0):
                yield from (f"{module}.{alias.name}" for alias in names)
            case ast.Call(
                ast.Name("import_optional") | ast.Attribute(_, "import_optional"),
                [ast.Constant(module)],
            ):
                yield module


def map_modules_to_distributions():
    """Use full module names, because many distributions share the `google` namespace."""
    owners = {}
    for entry in distributions():
        name = canonicalize_name(entry.name).removesuffix("-cpu-aws")  # TensorFlow on Arm
        for line in (entry.read_text("RECORD") or "").splitlines():
            if line.partition(",")[0].endswith((".py", ".so")):
                owners[line.partition(".")[0].removesuffix("/__init__").replace("/", ".")] = name
    return owners


@pytest.fixture(scope="module")
def imported():
    owners, names = map_modules_to_distributions(), set()
    directories = PYPROJECT["tool"]["setuptools"]["package-dir"].values()
    files = (file for directory in directories for file in (ROOT / directory).rglob("*.py"))
    for module in {module for file in files for module in find_imported_modules(file)}:
        if module.partition(".")[0] not in {*sys.stdlib_module_names, "partrec"}:
            while "." in module and module not in owners:
                module = module.rpartition(".")[0]
            names.add(owners[module])
    return names


def test_declared_dependencies_match_the_imports(imported):
    assert set(parse_requirements(DECLARED)) == imported | NEVER_IMPORTED.keys()


def test_the_lock_file_pins_exactly_the_transitive_dependencies():
    locked = parse_requirements((ROOT / "requirements/lock.txt").read_text().splitlines()[1:])
    declared = parse_requirements(
        [*DECLARED, *EXTRAS["dev"], *PYPROJECT["build-system"]["requires"]]
    )
    for name, requirement in declared.items():
        [pin] = locked[name].specifier
        assert pin.version in requirement.specifier, name

    needed, pending = set(), list(declared.values())
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        for extra in {"", *requirement.extras}:
            if name != "shapely" and (name, extra) not in needed:  # see requirements/update
                needed.add((name, extra))
                dependencies = map(Requirement, distribution(name).requires or [])
                pending += [
                    n for n in dependencies if not n.marker or n.marker.evaluate({"extra": extra})
                ]
    applicable = {name for name, pin in locked.items() if not pin.marker or pin.marker.evaluate()}
    assert applicable == {name for name, _ in needed}
