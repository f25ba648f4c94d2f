"""Recipes: what to extract, what to train, and how to pick and promote."""
