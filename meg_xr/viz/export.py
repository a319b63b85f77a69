"""Every figure that applies, as files and as one self-contained page."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import jinja2
import xarray as xr

from meg_xr import __version__
from meg_xr.errors import InputError
from meg_xr.store import atomic_file
from meg_xr.viz import diagnostics, score_curves, score_maps, significance_maps, summaries, tables
from meg_xr.viz.methods import methods, warnings
from meg_xr.viz.slope_waveforms import slopes
from meg_xr.viz.style import SIGNATURE, figure_bytes

FIGURES = {
    "Feature spaces": score_curves.curves,
    "All models": score_curves.overview,
    "Lags and residuals": score_curves.lags,
    "Context length": score_curves.contexts,
    "Layers": score_curves.layers,
    "Topographies": score_maps.topographies,
    "Sensors and times": score_maps.sensor_time,
    "Slopes": slopes,
    "Clusters": significance_maps.clusters,
    "Population effect": significance_maps.population,
    "Model comparisons": significance_maps.comparisons,
    "Beyond nuisance features": significance_maps.beyond_nuisance,
    "Unique and shared variance": diagnostics.variance,
    "Control models": diagnostics.controls,
    "Noise ceiling": diagnostics.ceiling,
    "Evoked responses": diagnostics.rms,
    "Ridge penalties": diagnostics.alphas,
}


class Rendered(NamedTuple):
    title: str
    caption: str
    png_base64: str


def render(results: xr.Dataset) -> dict[str, bytes]:
    """``report.html`` and each figure's ``figures/NAME.png`` and ``.pdf``, by relative file name.

    Parameters
    ----------
    results
        Scores and tests: a Dataset in memory, or an opened ``results.zarr``.
    """
    figures, files = _figures(results := _prepared(results), ("png", "pdf"))
    named = {f"figures/{name}": data for name, data in files.items()}
    return {"report.html": _page(results, figures).encode(), **named}


def save_figures(results: xr.Dataset, folder: str | PathLike[str]) -> list[Path]:
    """Write every figure that applies as PNG and PDF, and return the files.

    Parameters
    ----------
    results
        Scores and tests: a Dataset in memory, or an opened ``results.zarr``.
    folder
        Made if need be. A file in it that ``mx.viz`` did not write is never replaced.
    """
    _, files = _figures(_prepared(results), ("png", "pdf"))
    _write(named := {Path(folder, name): data for name, data in files.items()})
    return list(named)


def report(results: xr.Dataset, path: str | PathLike[str] | None = None) -> str:
    """One HTML page with the figures, tables and methods, as a string.

    Parameters
    ----------
    results
        Scores and tests: a Dataset in memory, or an opened ``results.zarr``.
    path
        A file to write it to as well. One that ``mx.viz`` did not write is never replaced.
    """
    results = _prepared(results)
    page = _page(results, _figures(results, ("png",))[0])
    if path is not None:
        _write({Path(path): page.encode()})
    return page


def _prepared(results: xr.Dataset) -> xr.Dataset:
    results = summaries.summarised(results)
    return results.assign(_alpha_shares=diagnostics.alpha_shares(results)) if "alpha" in results else results


def _figures(results: xr.Dataset, formats: Sequence[str]) -> tuple[list[Rendered], dict[str, bytes]]:
    """Those that apply, for the page, and their files by name."""
    figures, files = [], dict[str, bytes]()
    for title, draw in FIGURES.items():
        with suppress(summaries.NothingToShow):
            own = figure_bytes(figure := draw(results), formats)
            figures.append(Rendered(title, str(figure.get_label()), base64.b64encode(own["png"]).decode()))
            files |= {f"{draw.__name__}.{suffix}": data for suffix, data in own.items()}
    return figures, files


def _page(results: xr.Dataset, figures: list[Rendered]) -> str:
    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return template.render(
        name=results.attrs.get("name") or "Encoding results",
        simulated=results.attrs.get("simulated"),
        sizes={dim: n for dim in ("model", "subject", "sensor", "time") if (n := results.sizes.get(dim))},
        notes=warnings(results),
        summaries=tables.headlines(results),
        figures=figures,
        details=tables.details(results),
        methods=methods(results),
        versions={"meg_xr": __version__} | summaries.setting(results, "versions", {}),
        signature=SIGNATURE,
    )


def _write(contents: dict[Path, bytes]) -> None:
    for path in contents:
        if path.exists() and not (path.is_file() and SIGNATURE.encode() in path.read_bytes()):
            raise InputError(
                f"{path} exists and was not written by meg_xr. Move it, or choose another place."
            )
        if blocked := [parent for parent in path.parents if parent.is_file()]:
            raise InputError(f"{blocked[0]} is a file, so {path} cannot be written. Choose another place.")
    for path, data in contents.items():
        with atomic_file(path) as draft:
            draft.write_bytes(data)
