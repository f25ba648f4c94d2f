"""Caption files and videos."""
