"""The SQLite index of descriptors, and nearest-neighbor search in it."""
