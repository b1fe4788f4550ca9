"""Middleware that accepts only same-origin loopback requests that are authenticated.

Another local user can listen on the port of a stopped server, and receive the requests of an open
tab. So all that a tab sends, its token and its cookie, expires with the server. The key does not,
and a tab never sends it: it computes the next token from the key and the next server's challenge.
"""

import hashlib
import hmac
import secrets
from dataclasses import dataclass, field

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_UPLOAD_BYTES = 200_000_000  # Of a query image.
MAX_BODY_BYTES = 20_000_000  # Of any other request.

_SECRET_BYTE_COUNT = 24
_SESSION_PATH = "/api/session"
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_secret() -> str:
    return secrets.token_urlsafe(_SECRET_BYTE_COUNT)


def _is_secret(candidate: str, secret: str) -> bool:
    return secrets.compare_digest(candidate.encode(errors="replace"), secret.encode())


@dataclass
class Credentials:
    """The secrets of one start of the server.

    `launch_token` opens one tab only, because other users can read a browser's command line.
    """

    key: str = field(default_factory=create_secret)
    challenge: str = field(default_factory=create_secret)
    cookie: str = field(default_factory=create_secret)
    launch_token: str = field(default_factory=create_secret)

    @property
    def token(self) -> str:
        return hmac.new(self.key.encode(), self.challenge.encode(), "sha256").hexdigest()

    @property
    def cookie_name(self) -> str:
        """A name unique to the key, because cookies are shared by all ports of a host."""
        return f"topotex-{hashlib.sha256(self.key.encode()).hexdigest()[:8]}"


@dataclass
class SecurityMiddleware:
    """ASGI middleware. A token in the URL sets the cookie, and at /api/session returns the key.

    The Host header may have any port, because an SSH tunnel can change it.
    """

    app: ASGIApp
    credentials: Credentials
    project_id: str

    def _find_violation(self, request: Request, has_token: bool) -> tuple[str, int] | None:
        """Return the message and status code with which to reject `request`, if any."""
        host, headers = request.headers.get("host", ""), request.headers
        hostname, _, port = host.rpartition(":")
        if (hostname if port.isdigit() else host).lower() not in _LOOPBACK_HOSTS:
            return "the Host header must be localhost", 403
        is_cross_site = headers.get("sec-fetch-site") in ("same-site", "cross-site")
        is_cross_origin = headers.get("origin", f"http://{host}") != f"http://{host}"
        if is_cross_origin or (is_cross_site and not has_token):
            return "cross-origin requests are rejected", 403
        if headers.get("x-project-id", self.project_id) != self.project_id:
            return "the server now serves another directory than this tab shows.", 421
        cookie = request.cookies.get(self.credentials.cookie_name, "")
        if not has_token and not _is_secret(cookie, self.credentials.cookie):
            return "missing token: open the complete URL that `topotex ui` printed.", 401
        limit = MAX_UPLOAD_BYTES if request.scope["path"] == "/api/search" else MAX_BODY_BYTES
        if "transfer-encoding" in headers:
            return "the Content-Length header is required", 411
        if int(headers.get("content-length", 0)) > limit:
            return f"the upload exceeds the limit of {limit // 10**6} MB", 413
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request, credentials = Request(scope), self.credentials
        token = request.query_params.get("token", "")
        is_launch = _is_secret(token, credentials.launch_token)
        has_token = is_launch or _is_secret(token, credentials.token)
        violation = self._find_violation(request, has_token)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS | {"X-Project-Id": self.project_id})
                headers.setdefault("Cache-Control", "no-store")
                if has_token and not violation:
                    cookie = f"{credentials.cookie_name}={credentials.cookie}"
                    headers.append("Set-Cookie", f"{cookie}; Path=/; HttpOnly; SameSite=Strict")
            await send(message)

        handler = self.app
        if violation:
            handler = PlainTextResponse(*violation, {"X-Challenge": credentials.challenge})
        elif has_token and scope["path"] == _SESSION_PATH:
            handler = PlainTextResponse(credentials.key)
            if is_launch:
                credentials.launch_token = create_secret()
        await handler(scope, receive, send_with_headers)
