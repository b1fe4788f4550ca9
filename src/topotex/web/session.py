"""The port and key of a workspace, which outlive the server so that open tabs do too.

They are stored in the user's own state directory, because a workspace may be shared or copied.
"""

import json
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from topotex._core.errors import TopotexError
from topotex.web.security import create_secret


class Session(NamedTuple):
    """A listening loopback socket, and the key from which each start derives its token."""

    listener: socket.socket
    key: str


def _create_listener(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise TopotexError(
            f"cannot listen on port {port} ({reason}): pass another --port"
        ) from error
    # Nagle's algorithm would delay each response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def open_session(project_id: str, port: int) -> Session:
    """Listen on `port`. If it is 0, prefer the project's previous port to a random one."""
    state_directory = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    path = state_directory / "topotex" / f"session-{project_id}.json"
    listener, key = None, create_secret()
    # The key is reused only if the port is free: its owner could relay a challenge to an open tab.
    with suppress(OSError, ValueError, KeyError, TypeError, TopotexError):
        previous = json.loads(path.read_bytes())
        if port in (0, previous["port"]):
            key, listener = previous["key"], _create_listener(previous["port"])
    listener = listener or _create_listener(port)
    with suppress(OSError):  # Without the file, a restart needs the new URL.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(json.dumps({"port": listener.getsockname()[1], "key": key}))
    return Session(listener, key)
