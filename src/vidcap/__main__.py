"""`python -m vidcap`."""

from vidcap.cli import main

main(prog_name="vidcap")
