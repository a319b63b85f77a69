"""Every figure that applies, as files and as one self-contained page."""

import base64
from collections.abc import Iterator, Sequence
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import jinja2
import xarray as xr

from meg_xr import __version__
from meg_xr.errors import InputError
from meg_xr.store import atomic_file
from meg_xr.viz import (
    diagnostics,
    score_curves,
    score_maps,
    significance_maps,
    slope_waveforms,
    summaries,
    tables,
)
from meg_xr.viz.methods import methods, warnings
from meg_xr.viz.style import SIGNATURE, figure_bytes

FIGURES = {
    "Feature spaces": score_curves.curves,
    "All models": score_curves.overview,
    "Lags and residuals": score_curves.lags,
    "Context length": score_curves.contexts,
    "Layers": score_curves.layers,
    "Topographies": score_maps.topographies,
    "Sensors and times": score_maps.sensor_time,
    "Slopes": slope_waveforms.slopes,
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
    name: str
    title: str
    caption: str
    files: dict[str, bytes]  # by format

    @property
    def png_base64(self) -> str:
        return base64.b64encode(self.files["png"]).decode("ascii")


def render(results: xr.Dataset) -> dict[str, bytes]:
    """``report.html`` and each figure's ``figures/NAME.png`` and ``.pdf``, by relative file name."""
    results = _prepared(results)
    figures = list(_figures(results, ("png", "pdf")))
    named = {
        f"figures/{figure.name}.{suffix}": data for figure in figures for suffix, data in figure.files.items()
    }
    return {"report.html": _page(results, figures).encode(), **named}


def save_figures(results: xr.Dataset, folder: str | PathLike[str]) -> list[Path]:
    """Write every figure that applies as PNG and PDF, and return the files."""
    figures = _figures(_prepared(results), ("png", "pdf"))
    named = {
        Path(folder, f"{figure.name}.{suffix}"): data
        for figure in figures
        for suffix, data in figure.files.items()
    }
    _write(named)
    return list(named)


def report(results: xr.Dataset, path: str | PathLike[str] | None = None) -> str:
    """One HTML page with the figures, tables and methods. It is also written to ``path``, if given."""
    results = _prepared(results)
    page = _page(results, list(_figures(results, ("png",))))
    if path is not None:
        _write({Path(path): page.encode()})
    return page


def _prepared(results: xr.Dataset) -> xr.Dataset:
    results = summaries.summarised(results)
    return results.assign(_alpha_shares=diagnostics.alpha_shares(results)) if "alpha" in results else results


def _figures(results: xr.Dataset, formats: Sequence[str]) -> Iterator[Rendered]:
    for title, draw in FIGURES.items():
        try:
            figure = draw(results)
        except summaries.NothingToShow:
            continue
        yield Rendered(draw.__name__, title, str(figure.get_label()), figure_bytes(figure, formats))


def _page(results: xr.Dataset, figures: list[Rendered]) -> str:
    source = (files("meg_xr.viz") / "report.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return template.render(
        name=results.attrs.get("name") or "Encoding results",
        simulated=results.attrs.get("simulated"),
        sizes={
            dim: results.sizes[dim] for dim in ("model", "subject", "sensor", "time") if dim in results.dims
        },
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
