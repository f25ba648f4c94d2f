"""The kernels as torch operations, which run on any device.

Filters are sums of shifted views: a convolution may run in TF32, which is too coarse for flow.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from . import seeds, spec
from .spec import CELL, CURVE_TAPS, DIRECTIONS, MAGNITUDE_UNIT, SLOPE_TAPS, SMOOTH_TAPS, WARP_MARGIN, WINDOW_TAPS

_LUMA = (9798, 19235, 3735)  # 0.299, 0.587 and 0.114, in 15 bits
_SOBEL, _DIFFERENCE, _BOX = np.array([[1.0, 2, 1], [-1, 0, 1], [1, 1, 1]], np.float32)


class TorchKernels:
    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        self._tables: dict[bytes, Tensor] = {}

    def constant(self, values: np.ndarray) -> Tensor:
        """A small table on the device. It is sent once, because each copy waits for the queued work."""
        key = values.dtype.char.encode() + values.tobytes()
        if key not in self._tables:
            self._tables[key] = torch.tensor(values.ravel(), device=self.device)
        return self._tables[key].view(values.shape)

    def filter(self, images: Tensor, taps: np.ndarray, axis: int, mirror: bool = False) -> Tensor:
        """Correlate the images with float32 taps along x (axis -1) or y (-2), replicating or mirroring the border."""
        radius, size = len(taps) // 2, images.shape[axis]
        margins = (radius, radius, 0, 0) if axis == -1 else (0, 0, radius, radius)
        padded = F.pad(images, margins, "reflect" if mirror else "replicate")
        total = padded.narrow(axis, 0, size) * float(taps[0])
        for k, tap in enumerate(taps.tolist()):
            if k and tap:
                total.add_(padded.narrow(axis, k, size), alpha=tap)
        return total

    def grey(self, frames: list[np.ndarray]) -> Tensor:
        shape, pinned = (len(frames), *frames[0].shape), self.device.type == "cuda"
        staged = torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=pinned)
        np.stack(frames, out=staged.numpy())
        channels = staged.to(self.device, non_blocking=True).unbind(3)
        red, green, blue = (channel.int() * weight for channel, weight in zip(channels, _LUMA, strict=True))
        return ((red + green + blue + 2**14) >> 15).float()

    def shrink(self, images: Tensor, out: Tensor) -> None:
        # OpenCV's fixed-point rounding, bit for bit: a grey level's difference would move seeds in faint texture.
        pixels = images.int()
        index, near, far = self._resampling(images.shape[2], out.shape[2])
        pixels = (pixels.index_select(2, index) * near + pixels.index_select(2, index + 1) * far) >> 4
        index, near, far = self._resampling(images.shape[1], out.shape[1])
        upper, lower = pixels.index_select(1, index) * near[:, None], pixels.index_select(1, index + 1) * far[:, None]
        out.copy_(((upper >> 16) + (lower >> 16) + 2) >> 2)

    def _resampling(self, size: int, smaller: int) -> Tensor:
        """Each output's first source index and its two 11-bit weights."""
        fraction, index = np.modf(((np.arange(smaller) + 0.5) * size / smaller - 0.5).astype(np.float32))
        return self.constant(np.rint([index, (1 - fraction) * 2048, fraction * 2048]).astype(np.int32))

    def blur(self, images: Tensor, scale: float) -> Tensor:
        taps = spec.antialias_taps(scale)
        return self.filter(self.filter(images, taps, -1, mirror=True), taps, -2, mirror=True)

    def resize(self, images: Tensor, height: int, width: int, gain: float) -> Tensor:
        # As channels of one image, the frames would be walked one after another by each GPU thread.
        out = F.interpolate(images[:, None], (height, width), mode="bilinear")[:, 0].contiguous()
        return out if gain == 1 else out.mul_(gain)

    def expand(self, images: Tensor, out: Tensor) -> None:
        smooth, slope, curve = (self.filter(images, taps, -2) for taps in (SMOOTH_TAPS, SLOPE_TAPS, CURVE_TAPS))
        terms = (
            (smooth, SLOPE_TAPS),
            (slope, SMOOTH_TAPS),
            (smooth, CURVE_TAPS),
            (curve, SMOOTH_TAPS),
            (slope, SLOPE_TAPS),
        )
        torch.stack([self.filter(columns, taps, -1) for columns, taps in terms], 3, out=out)

    def refine(self, before: Tensor, after: Tensor, u: Tensor, v: Tensor) -> None:
        _, height, width = u.shape
        x, y = self._grid(height, width)
        x, y = x + u, y + v
        inside = (x >= 0) & (x < width - 1) & (y >= 0) & (y < height - 1)
        moved = torch.where(inside[..., None], _bilinear(after, x, y, inside), 0)
        weight = self.constant(spec.damping(height))[:, None] * self.constant(spec.damping(width))
        bx, by = ((before[..., k] - moved[..., k]) * (0.5 * weight) for k in (0, 1))
        mean = torch.where(inside, 0.5 * weight, weight)
        xx, yy, xy = ((before[..., k] + moved[..., k]) * mean for k in (2, 3, 4))
        xy = 0.5 * xy
        bx, by = bx + xx * u + xy * v, by + xy * u + yy * v
        equations = xx * xx + xy * xy, (xx + yy) * xy, yy * yy + xy * xy, xx * bx + xy * by, xy * bx + yy * by
        xx, xy, yy, bx, by = (self.filter(self.filter(term, WINDOW_TAPS, -1), WINDOW_TAPS, -2) for term in equations)
        determinant = (xx * yy - xy * xy).clamp_(min=0) + spec.REGULARISER
        torch.div(yy * bx - xy * by, determinant, out=u)
        torch.div(xx * by - xy * bx, determinant, out=v)

    def median(self, images: Tensor, out: Tensor) -> None:
        size, (_, height, width) = spec.MEDIAN_SIZE, images.shape
        padded = F.pad(images, (size // 2,) * 4, "replicate")
        values = [padded[:, y : y + height, x : x + width] for y in range(size) for x in range(size)]
        for low, high in spec.MEDIAN_NETWORK:
            values[low], values[high] = values[low].minimum(values[high]), values[low].maximum(values[high])
        out.copy_(values[size * size // 2])

    def texture(self, images: Tensor) -> Tensor:
        def separable(images: Tensor, along_x: np.ndarray, along_y: np.ndarray) -> Tensor:
            return self.filter(self.filter(images, along_x, -1, mirror=True), along_y, -2, mirror=True)

        dx, dy = separable(images, _DIFFERENCE, _SOBEL), separable(images, _SOBEL, _DIFFERENCE)
        xx, xy, yy = (separable(product, _BOX, _BOX) for product in (dx * dx, dx * dy, dy * dy))
        return 0.5 * (xx + yy) - torch.hypot(0.5 * (xx - yy), xy)

    def corners(self, texture: Tensor) -> Tensor:
        strong = texture > spec.QUALITY * texture.amax((1, 2), keepdim=True)
        peaks = texture * (strong & (texture == F.max_pool2d(texture, 3, 1, 1)))
        peaks = F.pad(peaks[:, 1:-1, 1:-1], (1, 1, 1, 1))
        peaks = (peaks * (peaks == F.max_pool2d(peaks, 5, 1, 2))).flatten(1)
        # Positive floats order as their bits do; the low half of the key breaks ties by position.
        last = peaks.shape[1] - 1
        keys = (peaks.view(torch.int32).long() << 32) + torch.arange(last, -1, -1, device=self.device)
        keys = keys.topk(spec.MAX_CORNERS).values
        return torch.where(keys >> 32 > 0, last - (keys & 0xFFFFFFFF), -1)

    def warp(self, before: Tensor, after: Tensor, homographies: Tensor) -> Tensor:
        _, height, width = before.shape
        column, row = self._grid(height, width)
        x, y, depth = (a * column + (b * row + c) for a, b, c in homographies.permute(1, 2, 0)[..., None, None])
        x, y = (x / depth).float(), (y / depth).float()
        inside = (x > WARP_MARGIN) & (x < width - 1 - WARP_MARGIN) & (y > WARP_MARGIN) & (y < height - 1 - WARP_MARGIN)
        return torch.where(inside, _bilinear(after[..., None], x, y, inside)[..., 0].round(), before)

    def follow(self, grid: Tensor, u: Tensor, v: Tensor, slots: int, first_slot: Tensor, square: Tensor) -> spec.Paths:
        return seeds.follow(torch, grid, u, v, slots, first_slot, square)

    def occupy(self, is_open: Tensor, own: Tensor, held: Tensor, bounds: Tensor) -> None:
        seeds.occupy(torch, is_open, own, held, bounds)

    def describe(self, first: Tensor, second: Tensor | None, patches: Tensor, sums: Tensor) -> None:
        if second is None:
            dx, dy = (self.filter(first, _DIFFERENCE, axis, mirror=True) for axis in (-1, -2))
        else:
            dx, dy = first, second
        magnitude = torch.hypot(dx, dy)
        angle = (torch.atan2(dy, dx) * (DIRECTIONS / math.tau)).remainder(DIRECTIONS)
        amount = magnitude.clamp(max=spec.MAX_MAGNITUDE) * MAGNITUDE_UNIT
        lower, upper_amount = angle.long(), (amount * angle.frac()).round().int()
        lower, upper, lower_amount = lower % DIRECTIONS, (lower + 1) % DIRECTIONS, amount.round().int() - upper_amount
        if second is not None:
            still = magnitude <= spec.STILL
            lower.masked_fill_(still, DIRECTIONS)
            lower_amount.masked_fill_(still, MAGNITUDE_UNIT)
            upper_amount.masked_fill_(still, 0)
        frames, height, width = first.shape
        integral = sums.new_zeros(frames, height + 1, width + 1, sums.shape[1] // 4)
        integral[:, 1:, 1:].scatter_(3, lower[..., None], lower_amount[..., None])
        integral[:, 1:, 1:].scatter_(3, upper[..., None], upper_amount[..., None])
        integral = integral.cumsum(1, dtype=torch.int32).cumsum(2, dtype=torch.int32)
        frame, top, left, row = patches.T[..., None, None]
        edges = torch.arange(3, device=self.device) * CELL
        cells = integral[frame, top + edges, left + edges[:, None]].diff(dim=1).diff(dim=2).flatten(1)
        cells = cells + spec.BIN_FLOOR * MAGNITUDE_UNIT
        sums.index_add_(0, row.flatten(), ((cells / cells.sum(1, keepdim=True)).sqrt() * spec.ROOT_UNIT).int())

    def _grid(self, height: int, width: int) -> tuple[Tensor, Tensor]:
        steps = torch.arange(max(height, width), dtype=torch.float32, device=self.device)
        return steps[:width], steps[:height, None]


def _bilinear(images: Tensor, x: Tensor, y: Tensor, inside: Tensor) -> Tensor:
    """Sample (frames, height, width, channels) images; the result means nothing where not `inside`."""
    frames, height, width, _ = images.shape
    x, y = torch.where(inside, x, 0), torch.where(inside, y, 0)
    frame = torch.arange(frames, device=images.device)[:, None, None]
    at, pixels = ((frame * height + y.long()) * width + x.long()).flatten(), images.flatten(0, 2)
    along, across = x.frac().view(-1, 1), y.frac().view(-1, 1)
    top, bottom = (pixels[k:].index_select(0, at).lerp_(pixels[k + 1 :].index_select(0, at), along) for k in (0, width))
    return top.lerp_(bottom, across).view(images.shape)
