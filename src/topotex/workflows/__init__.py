"""Files in, files out: one function for each user task."""
