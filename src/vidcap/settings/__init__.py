"""Typed settings, and how they are built from YAML or JSON."""
