"""HTTP route handlers, which parse requests and format responses."""
