"""The simulated sensor array: the 208-channel KIT layout, wrapped on a sphere."""

from dataclasses import dataclass
from functools import cache

import mne
import numpy as np
from mne.io.kit.constants import KIT

from meg_xr.errors import InputError
from meg_xr.io.sensors import new_info

# Directions from the centre of the head: right, front, up.
PLACES = {
    "left temporal": (-1.0, 0.1, 0.2),
    "right temporal": (1.0, 0.1, 0.2),
    "left frontal": (-0.5, 0.8, 0.5),
    "right frontal": (0.5, 0.8, 0.5),
    "left parietal": (-0.5, -0.5, 0.8),
    "right parietal": (0.5, -0.5, 0.8),
    "central": (0.0, 0.0, 1.0),
    "occipital": (0.0, -1.0, 0.2),
}

_RADIUS = 0.12  # m
_RIM = np.radians(105)  # the helmet reaches a little below the ears


@dataclass(frozen=True)
class Helmet:
    names: tuple[str, ...]
    positions: np.ndarray  # (sensor, 3), m

    def locate(self, place: str) -> int:
        """The index of a sensor, or of the one nearest to a named place."""
        if place in PLACES:
            return int(np.argmax(self.positions @ PLACES[place]))
        if place not in self.names:
            raise InputError(
                f"Unknown place {place!r}. Give one of {list(PLACES)}, or one of the "
                f"{len(self.names)} simulated sensors, such as {self.names[0]!r}."
            )
        return self.names.index(place)

    def patch(self, sensor: int, spread: float) -> np.ndarray:
        """A Gaussian topography that is 1 at ``sensor``; ``spread`` is its standard deviation in metres."""
        distance = np.linalg.norm(self.positions - self.positions[sensor], axis=1)
        return np.exp(-0.5 * (distance / spread) ** 2)

    def info(self, sfreq: float) -> mne.Info:
        # A subset would have few neighbours in the system's template.
        info = new_info(
            list(self.names), sfreq, "mag", KIT.SYSTEM_NYUAD_2014 if len(self.names) == 208 else None
        )
        for channel, position in zip(info["chs"], self.positions, strict=True):
            normal = position / _RADIUS
            tangent = np.cross([0.0, 1.0, 0.0], normal)
            tangent /= np.linalg.norm(tangent)
            channel["loc"] = np.concatenate([position, tangent, np.cross(normal, tangent), normal])
            channel["coil_type"] = mne.io.constants.FIFF.FIFFV_COIL_KIT_GRAD
        return info


@cache
def helmet(n_sensors: int) -> Helmet:
    """``n_sensors`` of the 208, spread evenly over the head."""
    layout = mne.channels.read_layout("KIT-AD")
    if not 1 <= n_sensors <= len(layout.names):
        raise InputError(f"n_sensors must be between 1 and {len(layout.names)}, not {n_sensors}.")
    flat = layout.pos[:, :2] - (layout.pos[:, :2].min(0) + layout.pos[:, :2].max(0)) / 2
    radius = np.linalg.norm(flat, axis=1, keepdims=True)
    polar = _RIM * radius / radius.max()
    positions = _RADIUS * np.hstack([np.sin(polar) * flat / radius, np.cos(polar)])
    picks = sorted(farthest_points(positions, n_sensors))
    return Helmet(tuple(layout.names[pick] for pick in picks), positions[picks])


def farthest_points(positions: np.ndarray, count: int) -> list[int]:
    """Rows that cover the points evenly, starting from the leftmost."""
    picks = [int(positions[:, 0].argmin())]
    nearest = np.full(len(positions), np.inf)
    while len(picks) < min(count, len(positions)):
        nearest = np.minimum(nearest, np.linalg.norm(positions - positions[picks[-1]], axis=1))
        picks.append(int(nearest.argmax()))
    return picks
