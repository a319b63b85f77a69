"""Draw values over sensors: as a sensor x time image, on the head, or at their peak."""

from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from scipy.spatial import KDTree

from meg_xr.io.sensors import positions, sensor_groups, sensor_types
from meg_xr.viz.style import COLOURS, milliseconds, note, short
from meg_xr.viz.summaries import LEVEL
from meg_xr.viz.time_series import time_axis, zero_line

_PIXELS = 64


class Effect(NamedTuple):
    """What is shown of one model, comparison or feature. The arrays are (sensor, time)."""

    name: str
    values: np.ndarray
    p: Any  # None if it was not tested, or could not have passed
    interval: list[np.ndarray]  # its two ends, or empty
    peak: tuple[int, ...]  # a sensor and a time, or empty


def peak_of(size: np.ndarray, p: np.ndarray | None) -> tuple[int, ...]:
    """The largest significant point or, without a test, the largest."""
    size = np.nan_to_num(np.abs(size)) * (p is None or p <= LEVEL)
    return tuple(map(int, np.unravel_index(size.argmax(), size.shape))) if size.any() else ()


def colour_scale(arrays: list[Any], floor: float, signed: bool = False) -> ScalarMappable:
    """White at zero, and grey where missing. It reaches at least ``floor``, so chance values stay pale."""
    values = np.concatenate([np.ravel(array) for array in arrays])
    values = values[np.isfinite(values)]
    top = float(np.max(np.abs(values) if signed else values, initial=floor))
    colours = mpl.colormaps["RdBu_r"](np.linspace(0 if signed else 0.5, 1, 255))
    cmap = mpl.colors.ListedColormap(colours).with_extremes(bad="#bbbbbb")
    return ScalarMappable(mpl.colors.Normalize(-top if signed else 0, top), cmap)


def draw_image(axes: Axes, values: Any, times: Any, scale: ScalarMappable, mask: Any = None) -> None:
    """Draw (row, time) values from the top down, with ``mask`` outlined and the rest veiled."""
    padded = np.pad(times, 1, "reflect", reflect_type="odd") if len(times) > 1 else times + np.r_[-2, 0, 2]
    edges, rows = (padded[1:] + padded[:-1]) / 2, np.arange(len(values) + 1) - 0.5
    # A PDF would hold a whole page in memory for each rasterised mesh.
    axes.pcolorfast(edges, rows, values, cmap=scale.cmap).set_clim(scale.get_clim())
    if mask is not None:
        veil = np.ma.masked_where(mask | np.isnan(values), np.zeros(mask.shape))
        axes.pcolorfast(edges, rows, veil, cmap=mpl.colors.ListedColormap(["white"]), alpha=0.7)
        axes.add_collection(mpl.collections.LineCollection(_outline(mask, edges, rows), color="k", lw=0.4))
        if not mask.any():
            note(axes, "nothing significant")
    time_axis(axes, times)
    axes.set(xlim=edges[[0, -1]], ylim=rows[[-1, 0]])


def draw_sensor_time(axes: Axes, results: xr.Dataset, values: Any, mask: Any, scale: ScalarMappable) -> None:
    """A (sensor, time) image by type of sensor: the left side, the midline and the right, from front to back."""
    types, (x, y, _) = sensor_types(results).astype(str), positions(results).T
    placed = len(np.unique(x[np.isfinite(x)])) > 1
    groups, name, keys = np.full(len(x), ""), "Sensors, front to back", []
    if placed:
        sides = pd.Index(["left", "midline", "right"]).get_indexer(
            [g.split(" ")[0] for g in sensor_groups(results)]
        )
        groups, keys = np.array(["left", "mid", "right", "no place"])[sides], [-y, sides % 4]
    order = np.lexsort((*keys, types))
    draw_image(
        axes, values[order], 1000 * results["time"].values, scale, None if mask is None else mask[order]
    )
    if len(order) <= 12:
        axes.set_yticks(
            range(len(order)), [short(one, 14) for one in results["sensor"].values[order]], size=6
        )
        return
    if len(set(types)) > 1:
        groups, name = types, "Sensors, left to right"
    names, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
    axes.set_yticks(starts + (counts - 1) / 2, names)
    axes.tick_params("y", length=0)
    axes.set_ylabel(name if placed else "Sensors")
    for start in starts[starts > 0]:
        zero_line(axes, start - 0.5)


def _outline(mask: np.ndarray, x: np.ndarray, y: np.ndarray) -> list[Any]:
    upright = np.argwhere(np.diff(np.pad(mask, ((0, 0), (1, 1))), axis=1))
    # Between thin rows, level edges would hide the colours.
    level = np.argwhere(np.diff(np.pad(mask, ((1, 1), (0, 0))), axis=0) & (len(mask) <= 40))
    segments = [[(x[j], y[i]), (x[j], y[i + 1])] for i, j in upright]
    return segments + [[(x[j], y[i]), (x[j + 1], y[i])] for i, j in level]


def head_positions(results: xr.Dataset) -> np.ndarray:
    """(sensor, 2) within the unit circle, seen from above with the nose up; NaN where unknown."""
    x, y, z = positions(results).T
    polar = np.where((x == 0) & (y == 0) & (z == 0), np.nan, np.arctan2(np.hypot(x, y), z))
    radius, azimuth = 0.94 * polar / np.nanmax(polar, initial=np.pi / 2), np.arctan2(y, x)
    return np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth)], axis=1)


def draw_head(axes: Axes, places: np.ndarray, values: np.ndarray, scale: ScalarMappable) -> None:
    """MNE's topomap of the sensors that have a place and a value; a dot each if they cover no area."""
    from mne.viz import plot_topomap

    # Sensors at one place, as a pair of gradiometers is, show their mean.
    means = pd.Series(values).groupby(list(places.round(4).T)).mean().dropna()
    points = means.index.to_frame().to_numpy()
    is_map = len(points) >= 12 and np.linalg.matrix_rank(points - points.mean(0), tol=0.01) == 2
    # MNE draws no head without a map, so an invisible one stands in.
    data = (means.to_numpy(), points) if is_map else (np.zeros(3), np.eye(3, 2) / 2)
    options = {"sphere": 1.0, "contours": 0, "image_interp": "linear", "extrapolate": "head", "res": _PIXELS}
    image, _ = plot_topomap(*data, axes=axes, sensors=False, show=False, **options)
    image.set(cmap=scale.cmap, clim=scale.get_clim(), visible=is_map)
    for outline in axes.lines:
        outline.set_linewidth(0.6)
    if is_map:
        # Far from any sensor, as beside a grid of contacts, the head stays blank.
        tree, grid = KDTree(points), np.stack(np.meshgrid(*[np.linspace(-1, 1, _PIXELS)] * 2), axis=-1)
        reach = 1.5 * np.median(tree.query(points, k=5)[0][:, -1])
        image.set_alpha(np.clip(20 * (reach - tree.query(grid)[0]), 0, 1))
        axes.plot(*points.T, ".", color="black", ms=0.7, mew=0, alpha=0.6)
    else:
        axes.scatter(points[:, 0], points[:, 1], 22, scale.to_rgba(means), edgecolors="black", lw=0.3)
    axes.set(xlim=(-1.12, 1.12), ylim=(-1.05, 1.2))


def draw_peak(panels: Any, results: xr.Dataset, effect: Effect, scale: ScalarMappable) -> None:
    """The waveform at the peak's sensor, with its interval and marks, and in any second panel the head."""
    (sensor, time), (axes, *heads), times = effect.peak, panels, 1000 * results["time"].values
    values, lone, types = effect.values[sensor], len(times) == 1, sensor_types(results)
    if ends := [end[sensor] for end in effect.interval]:
        axes.fill_between(times, *ends, color=COLOURS[0], alpha=0.25, lw=6 * lone, zorder=2)
    axes.plot(times, values, "_" if lone else "-", color=COLOURS[0], ms=14, label=effect.name)
    if effect.p is not None:
        inside = effect.p[sensor] <= LEVEL
        axes.plot(times[inside], values[inside], "o", color="black", ms=2.2, mew=0)
    zero_line(axes)
    time_axis(axes, times)
    for head in heads:
        places, picks = head_positions(results), types == types[sensor]
        draw_head(head, places[picks], effect.values[picks, time], scale)
        head.plot(*places[sensor], "o", ms=3.5, mfc="none", mec="black", mew=0.5, zorder=4)
        head.set_title(milliseconds(times[time] / 1000), loc="center", size=7)
