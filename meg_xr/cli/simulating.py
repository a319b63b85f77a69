"""``meg-xr simulate``."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


class Feature(StrEnum):
    CONTEXTUAL = "contextual"
    LENGTH = "length"
    FREQUENCY = "frequency"
    DURATION = "duration"
    NONE = "none"


def simulate(
    folder: Annotated[Path, Argument(metavar="DIR")],
    events: Annotated[
        Path | None, Option(help="A BIDS folder or word file. Default: four short stories.")
    ] = None,
    subjects: Annotated[int, Option(min=1)] = 2,
    sessions: Annotated[int, Option(min=1)] = 1,
    feature: Annotated[
        list[Feature] | None,
        Option(help="What the response depends on; may be repeated. Default: contextual."),
    ] = None,
    model: Annotated[
        str, Option(help="For contextual features, as are the next four.")
    ] = "google-bert/bert-base-uncased",
    layer: int = 7,
    context: int = 5,
    direction: str = "past",
    lag: int = 0,
    latency: Annotated[float, Option(help="Seconds from word onset to the response's peak.")] = 0.3,
    place: Annotated[str, Option(help="A region of the helmet, or a sensor's name.")] = "left temporal",
    strength: Annotated[float, Option(help="Each feature's share of the variance at the peak.")] = 0.1,
    sensors: Annotated[int, Option(min=1, max=208)] = 208,
    sfreq: Annotated[float | None, Option(help="Default: 1000 Hz, or 100 Hz for epochs.")] = None,
    epochs_only: Annotated[
        bool, Option("--epochs-only", help="Write epochs as a zarr store, not BIDS.")
    ] = False,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Write simulated MEG with a response planted at a known latency and place."""
    import meg_xr as mx

    words = mx.simulate.stories() if events is None else mx.read_words(events)
    makers = {
        Feature.CONTEXTUAL: lambda: mx.features.contextual(
            words, model, layer=layer, context=context, direction=direction, lag=lag
        ),
        Feature.LENGTH: lambda: mx.features.length(words),
        Feature.FREQUENCY: lambda: mx.features.frequency(words),
        Feature.DURATION: lambda: mx.features.timing(words, ["duration"]),
    }
    chosen = [name for name in feature or [Feature.CONTEXTUAL] if name is not Feature.NONE]
    effects = [mx.simulate.Effect(makers[name](), latency, place=place, strength=strength) for name in chosen]
    size: dict[str, Any] = {"subjects": subjects, "sessions": sessions, "n_sensors": sensors, "seed": seed}
    if epochs_only:
        mx.simulate.epochs(words, effects, sfreq=sfreq or 100, out=folder, **size)
    else:
        mx.simulate.bids(folder, words, effects, sfreq=sfreq or 1000, **size)
    print(f"Simulated {subjects} subjects hearing {len(words):,} words.")
    print(f"In a study file:  data: {{{'epochs' if epochs_only else 'bids'}: {folder}}}")
