"""The [beam] section of partrec.toml."""

import re
from typing import Annotated

from msgspec import Meta

from ...core.errors import SettingsError
from ...core.settings import Section

_DASK_ADDRESS = re.compile(r"(tcp|tls)://([\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>[0-9]{1,5})")
# Beam accepts a runner name in any case, with or without its package and suffix.
_RUNNER_NAME = re.compile(r"(?:[\w.]+\.)?(direct|dataflow)(?:runner)?", re.IGNORECASE)


class BeamSettings(Section, frozen=True):
    """Where the Beam steps run."""

    runner: Annotated[
        str,
        Meta(
            description="DirectRunner, DataflowRunner, or a Dask scheduler's address: "
            "tcp://HOST:8786"
        ),
    ] = "DirectRunner"
    workers: Annotated[
        int,
        Meta(
            ge=1,
            description="The direct runner's processes for large jobs, about 800 MB each, "
            "or Dataflow's workers.",
        ),
    ] = 2
    options: Annotated[
        tuple[str, ...],
        Meta(description='Beam pipeline options: ["--machine_type=n2-standard-4"]'),
    ] = ()
    timeout_seconds: Annotated[
        int,
        Meta(ge=1, description="How long a Dask cluster may be unreachable or have no workers."),
    ] = 30

    @property
    def uses_direct_runner(self) -> bool:
        return self._runner_name == "direct"

    @property
    def uses_dataflow(self) -> bool:
        return self._runner_name == "dataflow"

    @property
    def uses_dask(self) -> bool:
        match = _DASK_ADDRESS.fullmatch(self.runner)
        return match is not None and 0 < int(match["port"]) < 1 << 16

    @property
    def _runner_name(self) -> str:
        match = _RUNNER_NAME.fullmatch(self.runner)
        return match[1].lower() if match else ""

    def require_supported_runner(self) -> None:
        if not (self.uses_direct_runner or self.uses_dataflow or self.uses_dask):
            raise SettingsError(
                f"beam.runner cannot be {self.runner!r}; use DirectRunner, DataflowRunner, or a "
                "Dask scheduler's address as tcp://HOST:PORT or tls://HOST:PORT."
            )

    def get_option(self, name: str) -> str:
        """The value of the last `--name=VALUE` in `options`, or an empty string."""
        pairs = (option.partition("=") for option in self.options)
        return {flag: value for flag, _, value in pairs}.get(f"--{name}", "")
