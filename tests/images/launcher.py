"""Runs in a step's container, as the launcher of Kubeflow Pipelines 2.0.0 does.

Like its prepareOutputFolders, this creates each output artifact's missing parent directories with
mode 0644, as the image's user.
"""

import json
import os
import sys
from pathlib import Path

executor_input, *command = sys.argv[1:]
for artifact_list in json.loads(executor_input)["outputs"]["artifacts"].values():
    for directory in reversed(Path(artifact_list["artifacts"][0]["uri"]).parents):
        directory.mkdir(mode=0o644, exist_ok=True)
os.execvp(command[0], command)
