"""Dense trajectories (dt), improved dense trajectories (idt) and their bag-of-features encoding."""

from .bag import encode, fit_codebooks, sample
from .engine import export, track
from .spec import DESCRIPTOR_SIZE, DESCRIPTORS, INFO_SIZE, KINDS, RECORD_SIZE, Records

__all__ = [
    "DESCRIPTORS",
    "DESCRIPTOR_SIZE",
    "INFO_SIZE",
    "KINDS",
    "RECORD_SIZE",
    "Records",
    "encode",
    "export",
    "fit_codebooks",
    "sample",
    "track",
]
