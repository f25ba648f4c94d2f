"""The training loop, and what any network needs to use it."""
