"""Run a frozen network's linear layers in integers, on x86 processors whose widest instructions are AVX2's."""

from collections.abc import Container

from torch import nn

from vidcap import hardware


def is_used(precision: str) -> bool:
    """A pod may be told to use the number type of other hardware than its own. float32 then stands in."""
    return hardware.backbone_type(precision) == hardware.INT8 and hardware.suits_int8()


def convert(network: nn.Module, bits: int, skip: Container[nn.Module] = ()) -> nn.Module:
    """Replace the layers whose sizes suit the kernels. This changes the network, but none of its weights."""
    if type(network) is nn.Linear:
        from vidcap.features.quantised.linear import QuantisedLinear  # numba is slow to import

        return QuantisedLinear(network, bits) if QuantisedLinear.fits(network) else network
    if bits == 8 and type(network).__name__ == "GELUTanh":  # the exact one is faster, and well within the rounding
        return nn.GELU()
    for name, child in network.named_children():
        if child not in skip:
            setattr(network, name, convert(child, bits, skip))
    return network
