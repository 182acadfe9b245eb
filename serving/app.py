"""The HTTP application: one predict handler on the routes of Vertex, TF Serving and KServe."""

import asyncio
import logging
import os
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ..catalogue.request_values import RequestError
from ..core.digest import compute_digest
from ..core.pseudonyms import Key
from ..recommender.api import MAX_CANDIDATES, Instance
from ..recommender.recommender import Recommender
from . import openapi, protocol
from .metrics import Metrics
from .model_watcher import ModelWatcher
from .settings import ServerSettings

# A request within these limits runs on the event loop, which is faster than waking a thread.
_MAX_INLINE_BYTES, _MAX_INLINE_K = 4096, 100
log = logging.getLogger(__name__)

# Creates additional routes. Its second argument returns the live model, or raises a 503.
Extension = Callable[[ServerSettings, Callable[[Request], Recommender]], list[Route]]


def create_app(
    source: str,
    key: Key | None,
    settings: ServerSettings,
    temp_directory: Path,
    extension: Extension | None = None,
) -> Starlette:
    """Serve the bundle or registry at `source`. The model loads in the background after startup."""
    handlers = _Handlers(source, key, settings, temp_directory)
    predict_paths = [
        "/predict",
        os.environ.get("AIP_PREDICT_ROUTE"),
        "/v1/models/{name}:predict",
        "/v1/models/{name}/versions/{version}:predict",
    ]
    health_paths = ["/health", os.environ.get("AIP_HEALTH_ROUTE")]
    routes = [
        *(Route(path, handlers.predict, methods=["POST"]) for path in predict_paths if path),
        *(Route(path, handlers.get_health) for path in health_paths if path),
        Route("/v1/models", handlers.list_models),
        Route("/v1/models/{name}", handlers.get_model_status),
        Route("/v1/models/{name}/versions/{version}", handlers.get_model_status),
        Route("/metrics", handlers.get_metrics),
        Route("/openapi.json", handlers.get_openapi_document),
        *(extension(settings, handlers.get_live_model) if extension else ()),
    ]
    exception_handlers: dict = {HTTPException: _handle_http_error}
    return Starlette(
        routes=routes, lifespan=handlers.lifespan, exception_handlers=exception_handlers
    )


class _Handlers:
    def __init__(
        self, source: str, key: Key | None, settings: ServerSettings, temp_directory: Path
    ):
        self._settings = settings
        self._metrics = Metrics()
        self._watcher = ModelWatcher(source, key, temp_directory, self._metrics)
        self._executor = ThreadPoolExecutor(2)
        self._pending_count = 0
        self._is_ready = False

    @asynccontextmanager
    async def lifespan(self, _: Starlette) -> AsyncIterator[None]:
        stop = threading.Event()
        arguments = (self._settings.poll_seconds, stop)
        threading.Thread(target=self._watcher.poll_registry, args=arguments, daemon=True).start()
        yield
        stop.set()

    async def predict(self, request: Request) -> Response:
        start_time = time.perf_counter()
        try:
            content = await self._dispatch_request(
                self.get_live_model(request), await self._read_body(request)
            )
            response = Response(content, media_type="application/json")
        except HTTPException as error:
            response = _create_error_response(error.status_code, error.detail)
        except RequestError as error:
            response = _create_error_response(400, str(error))
        except ClientDisconnect:
            response = _create_error_response(
                400, "The client disconnected before the body was complete."
            )
        except Exception as error:
            # The message may contain request data, so log only the type and the traceback.
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.error("A request failed with %s\n%s", type(error).__name__, frames)
            response = _create_error_response(500, "Internal server error; see the server's log.")
        self._metrics.requests(response.status_code).inc()
        self._metrics.request_seconds.observe(time.perf_counter() - start_time)
        return response

    async def get_health(self, request: Request) -> Response:
        model = self._get_ready_model(request)
        versions = {
            "model_version": model.model_version,
            "catalogue_version": model.catalogue.version or None,
        }
        experiment = {"experiment": model.experiment.number} if model.experiment else {}
        return JSONResponse({"status": "ok", **versions, **experiment})

    async def list_models(self, _: Request) -> Response:
        return JSONResponse({"models": [self._settings.model_name]})

    async def get_model_status(self, request: Request) -> Response:
        """TF Serving's GetModelStatusResponse, with KServe's fields on the route that both have."""
        version_status = {
            "version": _format_numeric_version(_get_version(self._get_ready_model(request))),
            "state": "AVAILABLE",
            "status": {"error_code": "OK", "error_message": ""},
        }
        body: dict = {"model_version_status": [version_status]}
        if "version" not in request.path_params:
            body |= {"name": self._settings.model_name, "ready": True}
        return JSONResponse(body)

    async def get_metrics(self, _: Request) -> Response:
        return Response(self._metrics.render_text(), headers={"content-type": CONTENT_TYPE_LATEST})

    async def get_openapi_document(self, _: Request) -> Response:
        return JSONResponse(openapi.build_document(self._settings))

    def get_live_model(self, request: Request) -> Recommender:
        path_params, name = request.path_params, self._settings.model_name
        if path_params.get("name", name) != name:
            raise HTTPException(404, f"The only model here is `{name}`.")
        if (model := self._watcher.current) is None:
            raise HTTPException(503, self._watcher.error_message)
        version = _get_version(model)
        if "version" not in path_params:
            return model
        if path_params["version"] not in (version, _format_numeric_version(version)):
            raise HTTPException(404, f"The only version here is `{version}`.")
        return model.with_experiment(None)  # the treatment is not the requested version

    def _get_ready_model(self, request: Request) -> Recommender:
        """Raise a 503 until all workers have a model, since any may receive the next request."""
        model = self.get_live_model(request)
        self._is_ready = (
            self._is_ready or self._watcher.count_ready_workers() >= self._settings.workers
        )
        if not self._is_ready:
            raise HTTPException(503, "Another worker is still loading the model.")
        return model

    async def _read_body(self, request: Request) -> bytes:
        self._check_body_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            self._check_body_size(len(body))
        return bytes(body)

    def _check_body_size(self, size: int) -> None:
        if size > (max_bytes := self._settings.max_body_bytes):
            raise HTTPException(413, f"The body is limited to {max_bytes:,} bytes.")

    async def _dispatch_request(self, model: Recommender, body: bytes) -> bytes:
        if len(body) <= _MAX_INLINE_BYTES:
            request_body, instances = protocol.parse_request(body, self._settings)
            if len(instances) == 1 and _is_small(instances[0]):
                return self._predict_instances(model, request_body, instances)
        if self._pending_count >= self._settings.max_waiting:
            raise HTTPException(429, "Too many large requests are queued; retry later.")
        self._pending_count += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._executor,
                lambda: self._predict_instances(
                    model, *protocol.parse_request(body, self._settings)
                ),
            )
        finally:
            self._pending_count -= 1

    def _predict_instances(
        self, model: Recommender, request_body: protocol.RequestBody, instances: list[Instance]
    ) -> bytes:
        predictions = []
        for index, instance in enumerate(instances):
            try:
                predictions.append(model.predict(instance))
            except RequestError as error:
                raise protocol.add_instance_index(index, error) from None
        for prediction in predictions:
            self._metrics.predictions(prediction.source).inc()
            if prediction.unknown:
                self._metrics.unknown_ids.inc(len(prediction.unknown))
        return request_body.encode_response(predictions)


def _is_small(instance: Instance) -> bool:
    """False if the work may grow with the number of matches."""
    max_count = _MAX_INLINE_K if instance.candidates is None else MAX_CANDIDATES
    return instance.page_end <= max_count and not (
        instance.max_per
        or instance.facets
        or instance.sort
        or (instance.similar_to and instance.filter)
    )


def _get_version(model: Recommender) -> str:
    """The version in TF Serving's routes, which need one even before the first model."""
    return model.model_version or model.catalogue.version


def _format_numeric_version(version: str) -> str:
    """TF Serving's version is an int64, as a JSON string. 53 bits also fit a double exactly."""
    return str(int(compute_digest(version), 16) >> 11)


async def _handle_http_error(_: Request, error: HTTPException) -> Response:
    return _create_error_response(error.status_code, error.detail)


def _create_error_response(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)
