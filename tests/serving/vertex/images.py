"""Parses the Dockerfiles, and reproduces the serving image's Python environment without Docker."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from itertools import takewhile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[3]
_REDIRECTION_VARIABLES = (
    "PYTHONPATH NO_GCE_CHECK grpc_proxy no_grpc_proxy FAKE_GRPC_ADDRESS STORAGE_EMULATOR_HOST"
)


def get_redirection_variables():
    """Return the variables that a container inherits, which redirect its clients to the fakes."""
    return {name: os.environ[name] for name in _REDIRECTION_VARIABLES.split() if name in os.environ}


def read_lines(name):
    lines = map(str.strip, (ROOT / name).read_text().splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def read_instructions(image, keyword):
    """Return the arguments of each `keyword` instruction in the Dockerfile of `image`."""
    pairs = (line.split(maxsplit=1) for line in read_lines(f"deploy/{image}.Dockerfile"))
    return [arguments for instruction, arguments in pairs if instruction == keyword]


def read_entry_point(image):
    return json.loads(read_instructions(image, "ENTRYPOINT")[-1])


def read_environment(image):
    """Return the variables that the ENV instructions of the image's last stage set."""
    lines = reversed(read_lines(f"deploy/{image}.Dockerfile"))
    last_stage = [*takewhile(lambda line: not line.startswith("FROM "), lines)][::-1]
    pairs = [pair for line in last_stage if line.startswith("ENV ") for pair in line.split()[1:]]
    return dict(pair.split("=", 1) for pair in pairs)


def list_build_context():
    """List the paths that .dockerignore includes in the build context."""
    first_pattern, *patterns = read_lines(".dockerignore")
    assert first_pattern == "/*"
    return [line.removeprefix("!/") for line in patterns if line.startswith("!")]


def resolve_serving_distributions():
    """Return requirements/serving.txt and its transitive dependencies, by name."""
    visited, pending = set(), [Requirement(line) for line in read_lines("requirements/serving.txt")]
    while pending:
        requirement = pending.pop()
        for extra in {"", *requirement.extras}:
            if (key := (canonicalize_name(requirement.name), extra)) not in visited:
                visited.add(key)
                dependencies = map(Requirement, distribution(requirement.name).requires or [])
                pending += [
                    each
                    for each in dependencies
                    if not each.marker or each.marker.evaluate({"extra": extra})
                ]
    return {name: distribution(name) for name, _ in visited}


def install_serving(directory):
    """Create a venv with symlinks to the serving distributions, and partrec built from source."""
    prefix, source = directory / "environment", directory / "source"
    venv.create(prefix, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(prefix)}))
    for each in resolve_serving_distributions().values():
        for parts in {_get_unique_prefix(file.parts) for file in each.files} - {None}:
            link = packages.joinpath(*parts)
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.exists():
                link.symlink_to(each.locate_file(Path(*parts)))
    source.mkdir()
    for name in list_build_context():
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, source)
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    build = ["wheel", *offline, "--no-build-isolation", "--wheel-dir", directory, source]
    subprocess.run([*pip, *build], check=True)
    install = ["install", *offline, "--no-compile", *directory.glob("*.whl")]
    subprocess.run([*pip, "--python", prefix / "bin/python", *install], check=True)
    return prefix


def _get_unique_prefix(parts):
    """Return the prefix of a file's path that is unique to its distribution."""
    depth = 3 if parts[:2] == ("google", "cloud") else 2 if parts[0] == "google" else 1
    return None if {"..", "__pycache__"} & {*parts[:depth]} else parts[:depth]
