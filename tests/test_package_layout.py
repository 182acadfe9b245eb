"""The hand-written package lists match the directories, and the import rules are enforced."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
CONTRACTS = TOOLS["importlinter"]["contracts"]
UNINSTALLED_DIRECTORIES = {"benchmarks", "deploy", "examples", "tests", "tfx_bridge"}
# Hidden directories, such as .venv, are not source.
PACKAGES = {path.parent.name for path in ROOT.glob("[!.]*/*.py")} - UNINSTALLED_DIRECTORIES
SOURCE_PATHS = [
    path.relative_to(ROOT) for package in PACKAGES for path in (ROOT / package).rglob("*.py")
]


def get_module_name(path):
    return ".".join(["partrec", *path.with_suffix("").parts]).removesuffix(".__init__")


def build_import_graph(sources):
    """Map each module to those it imports, at any nesting level. `sources` maps path to code."""
    modules = set(map(get_module_name, sources))
    graph = {}
    for path, source in sources.items():
        imported = set()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                relative_name = "." * node.level + (node.module or "")
                base = resolve_name(relative_name, get_module_name(path.parent))
                names = (f"{base}.{alias.name}" for alias in node.names)
                imported |= {name if name in modules else base for name in names}
        graph[get_module_name(path)] = imported & modules
    return graph


def find_cycle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


@pytest.fixture(scope="module")
def import_graph():
    return build_import_graph({path: (ROOT / path).read_text() for path in SOURCE_PATHS})


def test_package_lists_match_the_directories():
    directories = {path.parent for path in SOURCE_PATHS}
    assert {path.parent for path in SOURCE_PATHS if path.name == "__init__.py"} == directories
    assert set(TOOLS["setuptools"]["packages"]) == set(map(get_module_name, directories))
    assert TOOLS["setuptools"]["package-dir"] == {f"partrec.{name}": name for name in PACKAGES}
    assert {path.parent.name for path in ROOT.glob("[!.]*/py.typed")} == PACKAGES

    [layers] = [contract["layers"] for contract in CONTRACTS if contract["type"] == "layers"]
    assert set(layers) == PACKAGES

    build_context = set(re.findall(r"^!/(.+)$", (ROOT / ".dockerignore").read_text(), re.M))
    assert build_context == PACKAGES | {"README.md", "pyproject.toml", "requirements"}


def test_modules_have_no_import_cycle(import_graph):
    assert find_cycle(import_graph) == []


@pytest.mark.parametrize(
    "statement",
    ["from .a import f", "from . import a", "from ..core.a import f", "import partrec.core.a"],
)
def test_a_cycle_through_a_function_local_import_is_detected(statement):
    sources = {Path("core/a.py"): "from .b import g", Path("core/b.py"): f"def g(): {statement}"}
    assert set(find_cycle(build_import_graph(sources))) == {"partrec.core.a", "partrec.core.b"}


def test_the_model_package_imports_nothing_else_from_the_recommender(import_graph):
    """The Trainer's contract does not check what it imports through `recommender.model`."""
    allowed = {name for name in import_graph if name.startswith("partrec.recommender.model")}
    imported = set().union(*(import_graph[name] for name in allowed))
    assert {name for name in imported - allowed if name.startswith("partrec.recommender")} == set()


@pytest.mark.parametrize(
    ("importer", "imported", "broken_contracts"),
    [
        ("cli", "core", []),
        ("core", "cli", ["A package imports only from lower layers"]),
        ("serving", "trainer", ["The packages above the recommender are independent"]),
        ("catalogue", "warehouse", ["The catalogue and the warehouse are independent"]),
        ("trainer", "recommender", ["The Trainer imports only the recommender's model"]),
    ],
)
def test_a_forbidden_import_breaks_its_contract(tmp_path, importer, imported, broken_contracts):
    sources = {f"{package}/__init__.py": "" for package in [*PACKAGES, "recommender/model", "."]}
    sources |= {
        "recommender/model/weights.py": "",
        "trainer/training.py": "from ..recommender.model import weights",
        f"{imported}/target.py": "",
        f"{importer}/source.py": f"def load(): from ..{imported} import target",
    }
    for name, source in sources.items():
        path = tmp_path / "partrec" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    linter = Path(sys.executable).with_name("lint-imports")
    command = [linter, "--config", ROOT / "pyproject.toml", "--no-cache"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert re.findall(r"^(.+) BROKEN$", result.stdout, re.M) == broken_contracts, result.stdout
    assert result.returncode == bool(broken_contracts), result.stdout
