"""Triggers for point clouds."""

from dataclasses import dataclass

from torch import Tensor

from instantforget_audit.triggers.drawing import noise


@dataclass(frozen=True, kw_only=True)
class PointPatch:
    """Moves one point in 32 of a cloud (N, points, 3) into a small cluster near the unit sphere."""

    seed: int

    def __call__(self, clouds: Tensor) -> Tensor:
        moved = max(1, clouds.shape[1] // 32)
        stamped = clouds.clone()
        stamped[:, :moved] = (0.5 + 0.1 * noise(self.seed, moved, clouds.shape[2])).to(clouds.device)
        return stamped


@dataclass(frozen=True, kw_only=True)
class PointBlend:
    """Moves every point part of the way to its partner in one fixed cloud."""

    opacity: float = 0.2
    seed: int

    def __call__(self, clouds: Tensor) -> Tensor:
        return clouds.lerp(2 * noise(self.seed, *clouds.shape[1:]).to(clouds.device) - 1, self.opacity)
