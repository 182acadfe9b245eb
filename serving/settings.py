"""The [server] section of partrec.toml."""

from typing import Annotated

from msgspec import Meta

from ..core.settings import Section


class ServerSettings(Section, frozen=True):
    """The address, limits and timeouts of `partrec serve`."""

    host: Annotated[
        str, Meta(description="The server has no authentication; expose it only through a proxy.")
    ] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535, description="0 selects a free port.")] = 8080
    workers: Annotated[int, Meta(ge=1, description="Worker processes, sharing the model.")] = 1
    model_name: Annotated[str, Meta(description="The NAME in /v1/models/NAME:predict.")] = "partrec"
    poll_seconds: Annotated[
        float, Meta(gt=0, description="Interval between checks for a pushed or rolled-back model.")
    ] = 0.5
    max_body_bytes: Annotated[int, Meta(ge=1, description="Maximum request body size.")] = 1_500_000
    max_instances: Annotated[int, Meta(ge=1, description="Maximum instances per request.")] = 1000
    max_history: Annotated[
        int, Meta(ge=1, description="Maximum length of `history` and of `exclude`.")
    ] = 1000
    max_k: Annotated[int, Meta(ge=1, description="Maximum `k` of an instance.")] = 1000
    max_results: Annotated[
        int, Meta(ge=1, description="Maximum sum of `k` over a request's instances.")
    ] = 100_000
    max_waiting: Annotated[
        int, Meta(ge=1, description="Maximum queued large requests; further ones get a 429.")
    ] = 64
    max_unsent_bytes: Annotated[
        int,
        Meta(ge=1, description="Maximum unsent response bytes per worker; drops the oldest."),
    ] = 100_000_000
    read_timeout_seconds: Annotated[
        float, Meta(gt=0, description="Time limit for receiving a request's headers and body.")
    ] = 30.0
    write_timeout_seconds: Annotated[
        float, Meta(gt=0, description="Time limit for a client to read a response.")
    ] = 30.0
    # Longer than load balancers' idle timeouts, so that they never write to a closed connection.
    idle_timeout_seconds: Annotated[
        float, Meta(gt=0, description="Time limit between two requests on a connection.")
    ] = 620.0
    shutdown_timeout_seconds: Annotated[
        int, Meta(ge=1, description="Time limit for in-flight requests to finish after SIGTERM.")
    ] = 5
