"""The ASGI application and the server that runs it."""

import threading
import webbrowser
from collections.abc import Callable
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from topotex._core.errors import TopotexError
from topotex.web.errors import STATUS_CODES
from topotex.web.responses import AsciiJsonResponse
from topotex.web.routes import (
    classification,
    images,
    point_counts,
    project,
    rendering,
    results,
    search,
    segmentation,
)
from topotex.web.security import Credentials, SecurityMiddleware
from topotex.web.session import open_session
from topotex.web.state import AppState

SHUTDOWN_TIMEOUT_SECONDS = 2

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_ROUTE_MODULES = (
    project,
    images,
    rendering,
    segmentation,
    results,
    point_counts,
    classification,
    search,
)
_HANDLED_ERRORS = TopotexError, OSError, MemoryError, HTTPException, RequestValidationError


def create_app(state: AppState, credentials: Credentials) -> SecurityMiddleware:
    """Return the ASGI application that serves `state` to clients that have `credentials`."""
    app = FastAPI(openapi_url=None, default_response_class=AsciiJsonResponse)
    app.state.app_state = state
    for module in _ROUTE_MODULES:
        app.include_router(module.router, prefix="/api")
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    for error_type in _HANDLED_ERRORS:
        app.add_exception_handler(error_type, _format_error)

    @app.get("/")
    def get_index_html() -> Response:
        state.directory.start_scan()
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    return SecurityMiddleware(app, credentials, state.id)


def _format_error(_: Request, error: Exception) -> Response:
    """Return `error` as plain text, which the client displays verbatim."""
    match error:
        case HTTPException():
            message, status_code = error.detail, error.status_code
        case RequestValidationError():
            message, status_code = f"invalid request: {error.errors()[0]['msg']}", 422
        case MemoryError():
            message, status_code = "not enough memory for this image", 400
        case OSError():  # The client retries a change, because the cause may be temporary.
            message, status_code = str(error), 503
        case _:
            message, status_code = str(error), STATUS_CODES.get(type(error), 400)
    return PlainTextResponse(message.encode(errors="replace"), status_code)


def run_server(
    state: AppState, port: int, on_listening: Callable[[str], None], *, open_browser: bool = False
) -> None:
    """Serve on loopback until interrupted. `on_listening` receives the URL with its token."""
    listener, key = open_session(state.id, port)
    credentials = Credentials(key)
    config = uvicorn.Config(
        create_app(state, credentials),
        log_level="warning",
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    url_prefix = f"http://127.0.0.1:{listener.getsockname()[1]}/?token="
    on_listening(url_prefix + credentials.token)
    if open_browser:
        launch_url = url_prefix + credentials.launch_token
        threading.Thread(target=webbrowser.open, args=[launch_url], daemon=True).start()
    uvicorn.Server(config).run([listener])
