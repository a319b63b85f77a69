"""The look that all figures share, and their files."""

import functools
import io
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec

import matplotlib as mpl
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from meg_xr.viz.summaries import tidy

WIDTH = 7.1  # inches: two journal columns
DPI = 300
GREY = "#777777"
SIGNATURE = "meg_xr.viz"  # in every file's metadata, so that only our own files are replaced

# Okabe and Ito's colours, which stay distinct in the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")

_UNITS = {"mag": (1e15, "fT"), "grad": (1e13, "fT/cm")}
_UNITS |= dict.fromkeys(("eeg", "ecog", "seeg", "dbs"), (1e6, "µV"))

_STYLE: dict[Any, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-9, 9),
    "axes.formatter.useoffset": False,
    "figure.titlesize": 9,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "pdf.fonttype": 42,  # journals refuse the default Type 3 fonts
    "text.parse_math": False,  # names stay text, dollar signs included
    "text.usetex": False,
}

P = ParamSpec("P")
Drawing = Callable[Concatenate[xr.Dataset, P], Figure]


def styled(draw: Drawing[P]) -> Drawing[P]:
    """Run a figure function in the shared style on tidied results, and mark simulated data."""

    @functools.wraps(draw)
    def wrapper(results: xr.Dataset, /, *args: P.args, **kwargs: P.kwargs) -> Figure:
        mpl.get_backend()  # MNE asks for it, and a notebook's would lose its settings if it started in the block
        # A head's interpolation solves hundreds of tiny systems, over which threads would only wait for each other.
        with mpl.rc_context(_STYLE), threadpool_limits(1, "blas"):
            figure = draw(tidy(results), *args, **kwargs)
            if results.attrs.get("simulated"):
                figure.suptitle("Simulated data", x=0.995, ha="right", color=GREY, size=7)
        return figure

    return wrapper


def new_figure(height: float, caption: str, width: float = WIDTH, *, times: str = "") -> Figure:
    """A figure that pyplot knows nothing of. Its label is its caption.

    ``times`` says what its times mean. That is printed on it, since figures travel without their captions.
    """
    figure = Figure((width, height), layout="constrained")
    FigureCanvasAgg(figure)
    figure.set_label(caption)
    if times:
        figure.suptitle(" ", size=7)  # makes room
        figure.text(0.005, 1 - 0.042 / height, times, va="top", color=GREY, size=7)
    return figure


def unit_of(sensor_type: str) -> tuple[float, str]:
    """The factor from SI units to those in which this type of sensor is usually shown, and their name."""
    return _UNITS.get(sensor_type, (1, "units of the data"))


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.0f} ms".replace("-", "−")


def short(name: object, width: int = 32, lines: int = 2) -> str:
    """A name that cannot squeeze the axes. The middle goes, because a grid's models differ at the end."""
    text, half = str(name), (width * lines - 1) // 2
    return textwrap.fill(text if len(text) <= width * lines else f"{text[:half]}…{text[-half:]}", width)


def note(axes: Axes, text: str, at: tuple[float, float] = (0.5, 0.62), **font: Any) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 2}
    axes.text(*at, text, transform=axes.transAxes, ha="center", va="center", color=GREY, bbox=box, **font)


def figure_bytes(figure: Figure, formats: Sequence[str] = ("png", "pdf")) -> dict[str, bytes]:
    """A figure's file in each format, at 300 dpi with TrueType fonts embedded.

    Parameters
    ----------
    figure
        Any matplotlib figure. Its layout is frozen afterwards.
    formats
        File suffixes that matplotlib knows, which are also the keys of the dict returned.
    """
    files = {}
    with mpl.rc_context(_STYLE):
        if (engine := figure.get_layout_engine()) is not None:
            shown_at = figure.dpi
            figure.set_dpi(DPI)  # text is wider at some resolutions than at others
            engine.execute(figure)
            figure.set_dpi(shown_at)
            figure.set_layout_engine(None)  # or saving would lay it out again for each format
        for suffix in formats:
            buffer = io.BytesIO()
            # Without a date, the same results give the same file.
            metadata = {"pdf": {"Creator": SIGNATURE, "CreationDate": None}, "png": {"Software": SIGNATURE}}
            figure.savefig(buffer, format=suffix, dpi=DPI, metadata=metadata.get(suffix))
            files[suffix] = buffer.getvalue()
    return files
