"""Draw values over sensors: as a sensor x time image, or on the head."""

from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from scipy.spatial import KDTree

from meg_xr.io.sensors import sensor_groups
from meg_xr.viz.style import note, short
from meg_xr.viz.summaries import along
from meg_xr.viz.time_series import time_axis

_PIXELS = 96


def colour_scale(arrays: list[xr.DataArray], floor: float, signed: bool = False) -> ScalarMappable:
    """White at zero, and grey where missing. It reaches at least ``floor``, so chance values stay pale."""
    values = np.concatenate([array.values.ravel() for array in arrays])
    values = values[np.isfinite(values)]
    top = float(np.max(np.abs(values) if signed else values, initial=floor))
    colours = mpl.colormaps["RdBu_r"](np.linspace(0 if signed else 0.5, 1, 255))
    cmap = mpl.colors.ListedColormap(colours).with_extremes(bad="#bbbbbb")
    return ScalarMappable(Normalize(-top if signed else 0, top), cmap)


def draw_image(axes: Axes, values: np.ndarray, times: np.ndarray, scale: ScalarMappable) -> np.ndarray:
    """Draw (row, time) values from the top down, and return the edges of the columns."""
    middles = (times[1:] + times[:-1]) / 2
    edges = (
        np.r_[2 * times[0] - middles[0], middles, 2 * times[-1] - middles[-1]]
        if len(middles)
        else times + np.r_[-1, 1]
    )
    # A PDF would hold a whole page in memory for each rasterised mesh.
    axes.pcolorfast(edges, np.arange(len(values) + 1) - 0.5, values, cmap=scale.cmap).set_clim(
        scale.get_clim()
    )
    axes.set_ylim(len(values) - 0.5, -0.5)
    time_axis(axes, times)
    axes.set_xlim(edges[0], edges[-1])
    return edges


def draw_sensor_time(
    axes: Axes, results: xr.Dataset, values: xr.DataArray, mask: xr.DataArray | None, scale: ScalarMappable
) -> None:
    """A (sensor, time) image, with ``mask`` outlined and the rest veiled."""
    types = along(results, "sensor_type", "sensor", "").astype(str)
    x = along(results, "sensor_x", "sensor", np.nan)
    placed = len(np.unique(x[np.isfinite(x)])) > 1
    order = np.lexsort((_around_head(results) if placed else np.zeros(len(x)), types))
    edges = draw_image(axes, values.values[order], 1000 * results["time"].values, scale)
    if mask is not None:
        inside = mask.values[order]
        veil = np.ma.masked_where(inside | np.isnan(values.values[order]), np.zeros(inside.shape))
        rows = np.arange(len(order) + 1) - 0.5
        axes.pcolorfast(edges, rows, veil, cmap=mpl.colors.ListedColormap(["white"]), alpha=0.7)
        axes.add_collection(LineCollection(_outline(inside, edges, rows), colors="black", linewidths=0.4))
        if not inside.any():
            note(axes, "nothing significant")
    if len(order) <= 12:
        axes.set_yticks(
            range(len(order)), [short(name, 14) for name in results["sensor"].values[order]], size=6
        )
        return
    groups = (
        np.array(["left", "mid", "right", "no place"])[_sides(results)] if placed else np.full(len(x), "")
    )
    name = "Sensors, front to back"
    if len(set(types)) > 1:
        groups, name = types, "Sensors, left to right"
    names, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
    axes.set_yticks(starts + (counts - 1) / 2, names)
    axes.tick_params("y", length=0)
    axes.set_ylabel(name if placed else "Sensors")
    for start in starts[starts > 0]:
        axes.axhline(start - 0.5, color="black", lw=0.4)


def _sides(results: xr.Dataset) -> np.ndarray:
    """0 to 3 for left, midline, right and unknown, as ``pick_sensors`` has them."""
    sides = [group.partition(" ")[0] for group in sensor_groups(results)]
    return np.array([{"left": 0, "midline": 1, "right": 2}.get(side, 3) for side in sides])


def _around_head(results: xr.Dataset) -> np.ndarray:
    """A sort key: the left side, the midline and the right, each from front to back."""
    backwards = np.argsort(np.argsort(-along(results, "sensor_y", "sensor", 0.0), kind="stable"))
    return backwards + len(backwards) * _sides(results)


def _outline(mask: np.ndarray, x: np.ndarray, y: np.ndarray) -> list[Any]:
    upright = np.argwhere(np.diff(np.pad(mask, ((0, 0), (1, 1))), axis=1))
    # Between thin rows, level edges would hide the colours.
    level = np.argwhere(np.diff(np.pad(mask, ((1, 1), (0, 0))), axis=0) & (len(mask) <= 40))
    return [[(x[j], y[i]), (x[j], y[i + 1])] for i, j in upright] + [
        [(x[j], y[i]), (x[j + 1], y[i])] for i, j in level
    ]


def head_positions(results: xr.Dataset) -> np.ndarray:
    """(sensor, 2) within the unit circle, seen from above with the nose up; NaN where unknown."""
    x, y, z = (along(results, f"sensor_{axis}", "sensor", np.nan).astype(float) for axis in "xyz")
    polar = np.where((x == 0) & (y == 0) & (z == 0), np.nan, np.arctan2(np.hypot(x, y), z))
    radius, azimuth = 0.94 * polar / np.nanmax(polar, initial=np.pi / 2), np.arctan2(y, x)
    return np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth)], axis=1)


def draw_head(axes: Axes, positions: np.ndarray, values: np.ndarray, scale: ScalarMappable) -> None:
    """Interpolate between the sensors that have a place and a value, never beyond their range."""
    known = np.isfinite(positions).all(1) & np.isfinite(values)
    points, values = positions[known], values[known]
    rim = mpl.patches.Circle((0, 0), 1, fill=False, lw=0.6, zorder=3)
    axes.add_patch(rim)
    axes.plot([-0.17, 0, 0.17], [0.985, 1.15, 0.985], color="black", lw=0.6)
    if len(points) >= 12:
        grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, _PIXELS)] * 2), axis=-1)
        distance, nearest = KDTree(points).query(grid, k=10)
        # Franke and Little's weights fall to zero at the farthest neighbour, so the surface has no seams.
        weights = (1 / (distance + 1e-9) - 1 / (distance[..., -1:] + 2e-9)) ** 2
        image = (weights * values[nearest]).sum(-1) / weights.sum(-1)
        reach = 1.5 * np.median(KDTree(points).query(points, k=5)[0][:, -1])
        colours = scale.to_rgba(image)
        colours[distance[..., 0] > reach] = 0
        axes.imshow(colours, extent=(-1, 1, -1, 1), origin="lower", interpolation="bilinear").set_clip_path(
            rim
        )
        axes.plot(*points.T, ".", color="black", ms=0.7, mew=0, alpha=0.6)
    else:
        axes.scatter(
            points[:, 0], points[:, 1], c=scale.to_rgba(values), s=22, edgecolors="black", linewidths=0.3
        )
    axes.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.2), aspect="equal", xticks=[], yticks=[], frame_on=False)
