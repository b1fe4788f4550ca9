"""Errors that have their own HTTP status code."""

from topotex._core.errors import TopotexError


class NotFoundError(TopotexError):
    """The requested resource does not exist or is outside the served directory (404)."""


class OutdatedError(TopotexError):
    """The request refers to a state that has changed since (409)."""


class WorkspaceWriteError(TopotexError):
    """The workspace cannot be written, so the client keeps its change and retries (507)."""


STATUS_CODES: dict[type, int] = {NotFoundError: 404, OutdatedError: 409, WorkspaceWriteError: 507}
