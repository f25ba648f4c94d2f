"""Captioning many videos: what is left to do, the tables and subtitles that hold the rows, and their review."""
