"""Timings of each stage and interface beside a baseline from the same run. docs/speed.md has the figures."""
