"""Builds and runs images with buildah, in the image store that the script `run` selects."""

import json
import os
import subprocess

import psutil

from tests.serving.vertex.images import ROOT, get_redirection_variables
from tests.workspaces import CommandResult


def call_buildah(*arguments):
    process = subprocess.run(["buildah", *arguments], cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip()


class ContainerProcess(subprocess.Popen):
    """A `buildah run` command, which would answer SIGTERM by killing its container."""

    def terminate(self):
        """Signal the container's main process, as Docker and Kubernetes do."""
        if self.poll() is None:
            descendants = psutil.Process(self.pid).children(recursive=True)  # parents first
            next(each for each in descendants if "python" in each.exe()).terminate()


class Image:
    """deploy/`name`.Dockerfile, built. Its containers share the test's loopback interface."""

    def __init__(self, name):
        self.tag = f"localhost/partrec/{name}"
        packages = f"--volume={os.environ['PACKAGE_DIRECTORY']}:/mnt:ro"  # see make-bases
        file = f"--file=deploy/{name}.Dockerfile"
        call_buildah("build", "--pull-never", "--layers", packages, file, f"--tag={self.tag}", ".")
        description = json.loads(call_buildah("inspect", "--type=image", self.tag))
        self.entry_point = description["OCIv1"]["config"]["Entrypoint"]

    def create_container(self, mounts=(), variables=(), options=()):
        """Return the command prefix that runs a program in a new container, as the image's user.

        Each of `mounts` has the same path in the container. `variables` is a dict, and `options`
        are for `buildah run`.
        """
        container = call_buildah("from", "--pull-never", self.tag)
        variables = get_redirection_variables() | dict(variables)
        return [
            *("buildah", "run", f"--volume={variables['PYTHONPATH']}:{variables['PYTHONPATH']}:ro"),
            *(f"--volume={path}:{path}" for path in mounts),
            *(f"--env={name}={value}" for name, value in variables.items()),
            *(*options, "--", container),
        ]

    def run_command(self, *command, mounts=()):
        command = [*self.create_container(mounts), *command]
        process = subprocess.run(command, capture_output=True, text=True)
        return CommandResult(process.returncode, process.stdout, process.stderr)

    def start_entry_point(self, arguments, variables, options=(), **popen_options):
        prefix = self.create_container(variables=variables, options=options)
        return ContainerProcess([*prefix, *self.entry_point, *arguments], **popen_options)
