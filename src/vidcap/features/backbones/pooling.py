"""Max pooling after a ReLU, as maxima of shifted views. On a CPU torch's own takes 40% of GoogLeNet's time."""

import torch
from torch import Tensor, nn


class NonNegativeMaxPool(nn.Module):
    def __init__(self, size: int, stride: int, padding: int, ceil: bool) -> None:
        super().__init__()
        assert not padding or (stride == 1 and 2 * padding < size)  # so that window i holds pixel i * stride
        self.size, self.stride, self.padding, self.ceil = size, stride, padding, ceil

    def forward(self, images: Tensor) -> Tensor:
        # Floats without a sign are in the order of their bits, and integers compare faster.
        bits = images.view({2: torch.int16, 4: torch.int32}[images.element_size()])
        return self._along(self._along(bits, 2), 3).view(images.dtype)

    def _along(self, images: Tensor, axis: int) -> Tensor:
        length, stride, padding = images.shape[axis], self.stride, self.padding
        count = (length + 2 * padding - self.size + self.ceil * (stride - 1)) // stride + 1
        count = min(count, (length + padding - 1) // stride + 1)  # a window must start within the image

        def every(tensor: Tensor, start: int, number: int, step: int) -> Tensor:
            return tensor[(slice(None),) * axis + (slice(start, start + step * (number - 1) + 1, step),)]

        pooled = every(images, 0, count, stride).clone()
        for offset in range(-padding, self.size - padding):
            first, end = max(0, -(offset // stride)), min(count, (length - 1 - offset) // stride + 1)
            if offset and first < end:
                part = every(pooled, first, end - first, 1)
                torch.maximum(part, every(images, first * stride + offset, end - first, stride), out=part)
        return pooled
