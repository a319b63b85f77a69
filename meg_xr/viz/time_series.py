"""Draw time courses with their standard error and significance marks."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from meg_xr.viz import summaries
from meg_xr.viz.models import label
from meg_xr.viz.style import COLOURS, new_figure, note, short


class Line(NamedTuple):
    values: xr.DataArray  # (subject, time)
    label: str
    colour: Any
    style: str = "-"
    marks: xr.DataArray | None = None  # (time,)


def model_lines(results: xr.Dataset, models: Sequence[str]) -> list[Line]:
    scores, marks = summaries.scores(results), summaries.marks(results)
    return [
        Line(scores.sel(model=m), label(results, m), *look(i), None if marks is None else marks.sel(model=m))
        for i, m in enumerate(models)
    ]


def look(number: int) -> tuple[str, str]:
    """The colour and line style of the ``number``-th line."""
    return COLOURS[number % len(COLOURS)], ("-", "--", ":", "-.")[number // len(COLOURS) % 4]


def mean_and_error(values: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over subjects and its standard error, which is 0 for one subject."""
    count, mean = values.count("subject"), values.mean("subject")
    squares = ((values - mean) ** 2).sum("subject")
    return mean.values, np.sqrt((squares / (count * (count - 1)).clip(1)).values)


def limits(arrays: Iterable[xr.DataArray], floor: float, above: float = 3) -> tuple[float, float]:
    """An axis range that holds the data, and is tall enough that chance fluctuations look flat.

    It reaches at least ``above`` times as far above zero as below.
    """
    low = high = 0.0
    for mean, error in map(mean_and_error, arrays):
        low = float(np.nanmin(mean - error, initial=low))
        high = float(np.nanmax(mean + error, initial=high))
    return low, max(1.05 * high, floor, -above * low)


def score_floor(results: xr.Dataset) -> float:
    # Masking by significance takes most of the noise out of the paper's curve.
    return (3 if "curve" in results else 8) * summaries.chance(results)


def score_figure(results: xr.Dataset, height: float, caption: str) -> Figure:
    """A figure for curves of scores, whose caption goes on to explain them."""
    count = results.sizes["subject"]
    caption += f" Mean ± standard error of {count} subjects. " if count > 1 else " One subject. "
    if "curve" in results:
        caption += "Scores that are not significant count as zero. "
    else:
        caption += "A model that predicts nothing scores just below zero. "
    caption += summaries.marks_caption(results) + summaries.scores_caveat(results)
    return new_figure(height, caption, times=summaries.score_times(results))


def draw_scores(panels: dict[Axes, list[Line]], results: xr.Dataset) -> None:
    """On one scale, which a significant effect fills, however few sensors it is averaged with."""
    lines = [line for shown in panels.values() for line in shown]
    values, floor = [line.values for line in lines], score_floor(results)
    found = any(line.marks is not None and line.marks.any() for line in lines)
    span = limits(values, 1e-3 * floor, 0.2) if found else limits(values, floor)
    for axes, shown in panels.items():
        draw_lines(axes, shown, span, rows=max(map(len, panels.values())))
        axes.set_ylabel(summaries.score_label(results))


def draw_lines(axes: Axes, lines: Sequence[Line], span: tuple[float, float], rows: int = 0) -> None:
    """Curves within ``span``, above room for ``rows`` rows of dots."""
    times = 1000 * lines[0].values["time"].values
    step = (span[1] - span[0]) * 0.035
    for number, line in enumerate(lines):
        mean, error = mean_and_error(line.values)
        if len(times) == 1:
            x = times + 1.6 * ((number + 0.5) / len(lines) - 0.5)
            axes.vlines(x, mean - error, mean + error, color=line.colour)
            axes.plot(x, mean, "o", color=line.colour, ms=4, label=line.label)
        else:
            x = times
            axes.fill_between(x, mean - error, mean + error, color=line.colour, alpha=0.18, lw=0)
            axes.plot(x, mean, line.style, color=line.colour, label=line.label)
        if line.marks is not None:
            at, height = x[line.marks.values], span[0] - step * (number + 1.5)
            # Beside a lone point, a dot would pass for data.
            marker, size = ("o", 2.2) if len(times) > 1 else ("*", 6)
            axes.plot(at, np.full(len(at), height), marker, color=line.colour, ms=size, mew=0)
    tested = [bool(line.marks.any()) for line in lines if line.marks is not None]
    if tested and not any(tested):
        note(axes, "nothing significant")
    axes.set_ylim(span[0] - step * (rows * bool(tested) + 1.5), span[1])
    # The room for the dots is not part of the scale.
    axes.set_yticks([tick for tick in axes.get_yticks() if span[0] - step <= tick <= span[1]])
    zero_line(axes)
    time_axis(axes, times)


def zero_line(axes: Axes, level: float = 0) -> None:
    axes.axhline(level, color="black", lw=0.4, zorder=1)


def time_axis(axes: Axes, times: np.ndarray) -> None:
    axes.set_xlabel("Time from word onset (ms)")
    if len(times) == 1:
        axes.set(xlim=(times[0] - 1, times[0] + 1), xticks=times)
        return
    axes.set_xlim(times.min(), times.max())
    axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10])
    if times.min() < 0 < times.max():
        axes.axvline(0, color="black", lw=0.4, ls=":", zorder=3)


def legend(axes: Axes, *, inside: bool = False) -> None:
    """Name the curves, by default to the right of the axes."""
    # Matplotlib's own lookup would skip a model whose name starts with an underscore.
    handles = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    place: dict[str, Any] = {} if inside else {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    axes.legend(handles, [short(line.get_label()) for line in handles], handlelength=1.5, **place)
