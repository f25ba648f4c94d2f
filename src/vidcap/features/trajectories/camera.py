"""The camera's homography for each pair of frames, by RANSAC on corners matched through the flow."""

from typing import Any

import numpy as np

from . import spec
from .backend import Backend
from .spec import Array

# A fixed amount of work lets a batch of frames run in step: all hypotheses meet some matches, the best meet all.
HYPOTHESES = 256
FINALISTS = 16
SCREENING_STRIDE = 8
REFINEMENTS = 2


class Camera:
    def __init__(self, backend: Backend, height: int, width: int) -> None:
        self.backend = backend
        self.width = width
        # The same draws for every frame, so that a result does not depend on the frame's place in a batch.
        self.draws = backend.array(np.random.RandomState(0).random_sample((HYPOTHESES, 4)))
        self.identity = backend.array(np.eye(3))
        self.ridge = backend.array(1e-9 * np.eye(8))
        # Fitting in coordinates of about -1..1 keeps the equations well conditioned.
        self.unit = max(height, width) / 2
        to_pixels = np.array([[self.unit, 0, width / 2], [0, self.unit, height / 2], [0, 0, 1]])
        self.to_pixels, self.from_pixels = backend.array(to_pixels), backend.array(np.linalg.inv(to_pixels))

    def estimate(self, texture: Array, u: Array, v: Array) -> Array:
        """(frames, 3, 3) homographies from the full-size texture scores and flow, (frames, height, width) each."""
        backend, xp = self.backend, self.backend.xp
        corners = backend.kernels.corners(texture)
        pixel, frame = corners.clip(min=0), backend.arange(len(corners))[:, None]
        row, column = pixel // self.width, pixel % self.width
        x, y = backend.array(column, xp.float64), backend.array(row, xp.float64)
        source = xp.stack([x, y, xp.ones_like(x)], 1)
        target = xp.stack([x + u[frame, row, column], y + v[frame, row, column], xp.ones_like(x)], 1)
        return self.fit(source, target, corners >= 0)

    def fit(self, source: Array, target: Array, valid: Array) -> Array:
        """`source` and `target` are (frames, 3, n) homogeneous pixels; the valid matches of a frame come first."""
        backend, xp = self.backend, self.backend.xp
        source, target = self.from_pixels @ source, self.from_pixels @ target
        frame, matches = backend.arange(len(valid)), valid.sum(1)
        picks = backend.array(self.draws * matches[:, None, None], xp.int64)
        models = _through_four(xp, source.mT[frame[:, None, None], picks], target.mT[frame[:, None, None], picks])
        some = slice(None, None, SCREENING_STRIDE)
        votes = self._inliers(models, source[..., some], target[..., some], valid[..., some]).sum(2)
        models = models[frame[:, None], xp.argsort(-votes, stable=True)[:, :FINALISTS]]
        inliers = self._inliers(models, source, target, valid)
        inliers = inliers[frame, inliers.sum(2).argmax(1)]
        trusted = (matches > spec.MIN_MATCHES) & (inliers.sum(1) > spec.MIN_INLIERS)
        model = self.to_pixels @ self._refine(source, target, inliers) @ self.from_pixels
        return xp.where(trusted[:, None, None], model, self.identity)

    def _inliers(self, models: Array, source: Array, target: Array, valid: Array) -> Array:
        """(frames, models, n), compared without dividing by a depth that may be zero."""
        x, y, depth = (models[:, :, axis] @ source for axis in range(3))
        x -= depth * target[:, None, 0]
        y -= depth * target[:, None, 1]
        return (x * x + y * y < (spec.INLIER_DISTANCE / self.unit) ** 2 * (depth * depth)) & valid[:, None]

    def _refine(self, source: Array, target: Array, inliers: Array) -> Array:
        """The linear least-squares fit to the inliers, then Gauss-Newton steps on their reprojection error."""
        xp = self.backend.xp
        model = self.backend.zeros((len(source), 3, 3), xp.float64) + self.identity
        for step in range(1 + REFINEMENTS):
            mapped = model @ source
            depth = mapped[:, 2:].clip(min=1e-3)
            mapped = mapped / depth
            point, at = source * (inliers[:, None] / depth), mapped if step else target
            along_x = xp.concatenate([point, 0 * point, -at[:, :1] * point[:, :2]], 1)
            along_y = xp.concatenate([0 * point, point, -at[:, 1:2] * point[:, :2]], 1)
            error = (target - mapped).mT
            normal = along_x @ along_x.mT + along_y @ along_y.mT
            normal = normal + self.ridge * (1 + xp.amax(normal, (1, 2)))[:, None, None]
            change = self.backend.solve(normal, along_x @ error[..., :1] + along_y @ error[..., 1:2])
            model.reshape(-1, 9)[:, :8] += change[..., 0]
        return model


def _through_four(xp: Any, source: Array, target: Array) -> Array:
    """The homographies, up to scale, through (..., 4, 3) homogeneous points, by a change of projective basis."""

    def basis(points: Array) -> tuple[Array, Array]:
        a, b = xp.roll(points[..., :3, :], -1, -2), xp.roll(points[..., :3, :], 1, -2)
        lines = xp.linalg.cross(a, b)
        return lines, lines @ points[..., 3, :, None]

    lines, source_weights = basis(source)
    weights = basis(target)[1] * xp.roll(source_weights, 1, -2) * xp.roll(source_weights, -1, -2)
    return target[..., :3, :].mT @ (weights * lines)
