"""The HTTP server behind `vidcap serve`."""
