"""Run a frozen network's linear layers in 8 bits, on x86 processors whose widest instructions are AVX2's."""

from collections.abc import Container

from torch import nn

from vidcap import hardware


def is_used(precision: str) -> bool:
    """A pod may be told to use the number type of other hardware than its own. float32 then stands in."""
    return hardware.backbone_type(precision) == hardware.INT8 and hardware.suits_int8()


def convert(network: nn.Module, skip: Container[nn.Module] = ()) -> nn.Module:
    """Replace the layers whose sizes suit the kernels. This changes the network, but none of its weights."""
    if type(network) is nn.Linear:
        from vidcap.features.int8.linear import Int8Linear  # numba is slow to import

        return Int8Linear(network) if Int8Linear.fits(network) else network
    if type(network).__name__ == "GELUTanh":  # transformers' approximation, which is slower than the exact one here
        return nn.GELU()
    for name, child in network.named_children():
        if child not in skip:
            setattr(network, name, convert(child, skip))
    return network
