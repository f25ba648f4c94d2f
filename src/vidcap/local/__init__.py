"""The engine for one machine: a workspace, run by DVC."""
