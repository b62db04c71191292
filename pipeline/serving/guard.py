"""Middleware for every request: token authentication, the size and queue limits, and metrics."""

import hmac
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = ("127.0.0.1", "localhost", "::1")
OPEN_PATHS = ("/", "/health", "/ready", "/v2/health/live", "/v2/health/ready")


@dataclass(frozen=True)
class Limits:
    max_bytes: int = 32_000_000
    max_pixels: int = 64_000_000
    max_queue: int = 64
    token: str | None = None
    loopback_only: bool = True


class Guard:
    def __init__(self, app: ASGIApp, limits: Limits, metrics: CollectorRegistry) -> None:
        self.app = app
        self.limits = limits
        self.waiting = 0
        self.requests = Counter("striate_requests", "Inference requests.", ["code", "version"], registry=metrics)
        self.seconds = Histogram("striate_request_seconds", "Time to answer an inference request.", registry=metrics)
        Gauge("striate_queue", "Requests waiting or being worked on.", registry=metrics).set_function(
            lambda: self.waiting
        )
        ProcessCollector(registry=metrics)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        is_work = scope["method"] == "POST"
        started = time.perf_counter()
        received = 0

        async def counted_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self.limits.max_bytes:  # a chunked body declares no length
                raise HTTPException(413, self._too_large())
            return message

        async def counted_send(message: Message) -> None:
            if is_work and message["type"] == "http.response.start":
                self.requests.labels(message["status"], Headers(raw=message["headers"]).get("model-version", "")).inc()
                self.seconds.observe(time.perf_counter() - started)
            await send(message)

        if refusal := self._refusal(scope, is_work):
            return await refusal(scope, receive, counted_send)
        if is_work:
            self.waiting += 1
        try:
            await self.app(scope, counted_receive, counted_send)
        finally:
            if is_work:
                self.waiting -= 1

    def _too_large(self) -> str:
        return f"The body is larger than {self.limits.max_bytes:,} bytes."

    def _refusal(self, scope: Scope, is_work: bool) -> JSONResponse | None:
        headers = Headers(scope=scope)
        limits = self.limits
        # Blocks DNS rebinding: a web page could point its own host name at 127.0.0.1 and read the responses.
        if limits.loopback_only and not limits.token and _host(headers.get("host", "")) not in LOOPBACK:
            return JSONResponse({"error": "Address this server as localhost, or start it with --host."}, 400)
        offered = headers.get("authorization", "").encode("latin-1")
        if (
            limits.token
            and scope["path"] not in OPEN_PATHS
            and not hmac.compare_digest(offered, f"Bearer {limits.token}".encode())
        ):
            return JSONResponse(
                {"error": "Send the header Authorization: Bearer TOKEN."}, 401, {"WWW-Authenticate": "Bearer"}
            )
        if int(headers.get("content-length", 0)) > limits.max_bytes:
            return JSONResponse({"error": self._too_large()}, 413)
        if is_work and self.waiting >= limits.max_queue:
            return JSONResponse({"error": "The queue is full. Try again shortly."}, 503, {"Retry-After": "1"})
        return None


def _host(header: str) -> str | None:
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None
