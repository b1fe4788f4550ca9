"""The files of a workspace, and thread-safe access to them."""
