"""Caption metrics, and how sure a difference between them is."""
