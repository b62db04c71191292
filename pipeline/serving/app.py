"""The server's routes."""

import asyncio
import importlib.metadata
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import prometheus_client
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from striate.components.core import parallel
from striate.components.data import images
from striate.components.report.page import image_uri
from striate.pipeline.serving import inference_protocol
from striate.pipeline.serving.guard import Guard, Limits
from striate.pipeline.serving.slot import Served, Slot


def application(slot: Slot, limits: Limits) -> Guard:
    # FastAPI's documentation pages would load scripts from another site.
    app = FastAPI(title="Striate", docs_url=None, redoc_url=None)
    metrics = prometheus_client.CollectorRegistry()
    pool = ThreadPoolExecutor(max(1, parallel.THREADS // max(1, slot.threads)))
    page = (Path(__file__).parent / "app.html").read_text()

    async def answer(work: Callable[..., Response], served: Served, *arguments: Any) -> Response:
        response = await asyncio.get_running_loop().run_in_executor(pool, work, served, *arguments)
        response.headers["Model-Version"] = served.version
        return response

    def named(request: Request) -> Served:
        served = slot.current
        path = request.path_params
        if path["name"] != served.name or path.get("version", served.version) != served.version:
            raise HTTPException(404, f"This server has {served.name} version {served.version} only.")
        return served

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code)

    @app.exception_handler(ClientDisconnect)
    async def let_go(*_: Any) -> Response:
        return Response(status_code=400)

    @app.post("/predict")
    async def predict(request: Request) -> Response:
        """Takes an image's bytes, or a multipart upload of each view. With ?draw=true the answer has a picture."""
        served = slot.current
        draws = request.query_params.get("draw") in ("true", "1")
        names = served.predictor.model.input_names
        if request.headers.get("content-type", "").startswith("multipart/"):
            async with request.form(max_files=len(names)) as form:
                parts = {name: await part.read() for name, part in form.items() if not isinstance(part, str)}
        else:
            parts = {"": await request.body()}
        if len(names) > 1 and parts.keys() != set(names):
            raise HTTPException(400, f"Upload the views as the multipart files {' and '.join(names)}.")
        views = [parts[name] for name in names] if len(names) > 1 else [b"".join(parts.values())]
        return await answer(_predict, served, views, draws, limits.max_pixels)

    @app.get("/", response_class=HTMLResponse)
    async def front_page() -> str:
        return page

    @app.get("/metrics")
    async def prometheus() -> Response:
        return Response(prometheus_client.generate_latest(metrics), media_type=prometheus_client.CONTENT_TYPE_LATEST)

    @app.get("/health")
    @app.get("/ready")
    @app.get("/v2/health/live")
    @app.get("/v2/health/ready")
    async def health() -> dict[str, bool]:
        """The port opens only once a model has run, and from then on there always is one."""
        return {"live": True, "ready": True}

    @app.get("/model")
    async def model() -> dict[str, Any]:
        served = slot.current
        return {
            "model": served.name,
            "version": served.version,
            "task": served.predictor.model.task,
            "classes": served.predictor.model.labels.classes,
            "inputs": served.predictor.model.input_names,
        }

    @app.get("/v2")
    async def server() -> dict[str, Any]:
        return {
            "name": "striate",
            "version": importlib.metadata.version("striate"),
            "extensions": ["binary_tensor_data"],
        }

    for path in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):

        @app.get(path)
        async def model_metadata(request: Request) -> dict[str, Any]:
            return inference_protocol.metadata(named(request))

        @app.get(f"{path}/ready")
        async def model_ready(request: Request) -> dict[str, Any]:
            return {"name": named(request).name, "ready": True}

        @app.post(f"{path}/infer")
        async def infer(request: Request) -> Response:
            body = await request.body()
            length = request.headers.get(inference_protocol.HEADER_LENGTH)
            return await answer(inference_protocol.infer, named(request), body, length, limits.max_pixels)

    return Guard(app, limits, metrics)


def _predict(served: Served, views: list[bytes], draws: bool, max_pixels: int) -> Response:
    try:
        photo = images.combine_views([served.predictor.decode(data, max_pixels) for data in views])
    except images.UnreadableImage as error:
        raise HTTPException(400, f"The image is unreadable: {error}.") from None
    predictor = served.predictor
    prediction = served.predictor.predict(photo)
    result = {
        "model": served.name,
        "version": served.version,
        **predictor.describe(prediction),
        **predictor.attachments(prediction),
    }
    if draws:
        result |= {
            "summary": predictor.summary(result),
            "picture": image_uri(predictor.overlay(prediction, photo), 1024),
        }
    return JSONResponse(result)
