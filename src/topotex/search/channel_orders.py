"""The order in which an index reads each set of named channels: that of its first file."""

import json
import sqlite3
from contextlib import suppress
from pathlib import Path

from topotex._core.errors import TopotexError
from topotex.features.image.selection import find_channel_order
from topotex.io.channels import ChannelSelection
from topotex.io.image import Image
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile
from topotex.search import catalog
from topotex.search.catalog import FileSignature
from topotex.search.database import Database, read_format_version

type ChannelOrders = tuple[tuple[str, ...], ...]

_SUFFIXES_WITHOUT_CHANNEL_NAMES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")

# The table is created with its first row.
_SCHEMA = """CREATE TABLE IF NOT EXISTS channel_orders (
    names TEXT NOT NULL         -- JSON: channel names, in the order of the stored vectors
)"""


def read_channel_orders(database: Database) -> ChannelOrders:
    """Return one order for each set of named channels that has been indexed."""
    with database.begin_read() as connection:
        return _select_orders(connection)


def register_channel_order(database: Database, names: tuple[str, ...] | None) -> bool:
    """Store `names` if its set is new. Return whether it is in the order of the index."""
    folded_names = [name.casefold() for name in names or ()]
    if not names or len(names) == 1 or len(set(folded_names)) < len(names):
        return True
    if (order := find_channel_order(read_channel_orders(database), names)) is None:
        with database.begin_write() as connection:  # Another process may have stored it since.
            if (order := find_channel_order(_select_orders(connection), names)) is None:
                connection.execute(_SCHEMA)
                connection.execute("INSERT INTO channel_orders VALUES (?)", [json.dumps(names)])
                return True
    return [name.casefold() for name in order] == folded_names


def register_format_1_order(database: Database) -> None:
    """Store the order of the oldest row if it is from format 1, which did not record orders."""
    with database.begin_read() as connection:
        condition = "WHERE masking IS NULL" if read_format_version(connection) > 1 else ""
        statement = f"SELECT id FROM (SELECT * FROM images ORDER BY id LIMIT 1) {condition}"
        ids = [row[0] for row in connection.execute(statement)]
    for path, page, channel in catalog.read_sources(database, ids).values():
        names = None
        with suppress(TopotexError):
            names = ReadOptions(page, channel).open_image(path).channel_names
        register_channel_order(database, names)


def is_row_in_order(database: Database, path: Path, stored: FileSignature) -> bool:
    """Return whether the row of the unmodified file `path` has the channel order of the index."""
    is_checked = stored.masking is None and stored.channel is None  # Format 1 kept a file's order.
    if not is_checked or path.suffix.lower() in _SUFFIXES_WITHOUT_CHANNEL_NAMES:
        return True
    names = None
    with suppress(TopotexError), ImageFile(path) as file:
        names = file.get_page_info(stored.page).channel_names
    return register_channel_order(database, names)


def select_indexed_channels(orders: ChannelOrders, query: Image) -> Image:
    """Return the channels of `query` that form the largest indexed set, in its order.

    A query that shares no name with any set is unchanged. One that has only part of a set raises.
    """
    names = {name.casefold() for name in query.channel_names or ()}
    if len(names) < 2:
        return query
    folded = {order: {name.casefold() for name in order} for order in orders}
    if not (candidates := [order for order in orders if folded[order] & names]):
        return query
    best = max(candidates, key=lambda order: (folded[order] <= names, len(folded[order] & names)))
    return ChannelSelection(best).apply(query)


def _select_orders(connection: sqlite3.Connection) -> ChannelOrders:
    if not connection.execute("PRAGMA table_info(channel_orders)").fetchall():
        return ()
    rows = connection.execute("SELECT names FROM channel_orders")
    return tuple(tuple(json.loads(names)) for (names,) in rows)
