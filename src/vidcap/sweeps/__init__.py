"""A search of settings, whose trials are judged on held-out training clips. Both engines call `steps`."""
