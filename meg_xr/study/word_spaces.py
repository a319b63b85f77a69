"""The feature spaces that are computed from words. Each kind's options are keywords of a function in ``features``."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from meg_xr import features
from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.features import acoustics, causal, syntax, vectors
from meg_xr.features.arrays import as_features, check_seed
from meg_xr.features.hub import read_shape
from meg_xr.features.orthography import SENTENCE_COLUMNS
from meg_xr.features.pipelines import PIPELINE, find_pipeline
from meg_xr.store import file_digest
from meg_xr.study.fields import FilePath, NameOrPath, OneOrMore, Options

_TEXT_COLUMNS = ("text", "story", "written", "separator", "timed", *SENTENCE_COLUMNS)
_SPACY_BYTES = 1e9
_SOUNDS = (".wav", ".flac", ".ogg", ".mp3", ".aiff")


def _content(path: Path, out: str | None) -> Any:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path in the study file.")
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return [(file.name, file_digest(file, out)) for file in files]


class Space(Options):
    beyond: str | None = None
    """Test this model for prediction beyond that feature space."""
    components: PositiveInt | None = None
    """Reduce it to this many principal components, fitted on the training words."""
    save: OneOrMore[Literal["weights", "predictions"]] | None = None
    """Keep its weights or held-out predictions in `results.zarr`."""

    kind: str
    function: ClassVar[str] = ""  # in `features`; by default, the kind
    reads_text_only: ClassVar[bool] = True
    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions its values depend on

    def keywords(self) -> dict[str, Any]:
        return self.model_dump(exclude={*Space.model_fields, "partition", "optional"})

    def needs(self) -> list[str]:
        """The spaces that this one is made from."""
        return []

    def columns(self, words: pd.DataFrame) -> pd.DataFrame:
        """The part of the table that it may read, so that a changed onset does not redo a parse."""
        wanted = {*_TEXT_COLUMNS, getattr(self, "sentence", None)}
        is_read = [
            not self.reads_text_only or name in wanted or str(name).lower() in wanted for name in words
        ]
        return words.loc[:, is_read]

    def sources(self, words: pd.DataFrame, out: str | None) -> Any:
        """Revisions or digests of the models and files that it reads. Refuses one that is missing."""
        return None

    def build(self, words: pd.DataFrame, parts: Mapping[str, xr.DataArray], device: str) -> xr.DataArray:
        return getattr(features, self.function or self.kind)(words, **self.keywords())

    def width(self, words: pd.DataFrame, widths: Mapping[str, int]) -> int:
        """Its columns. Refuses what `build` would, by building it from parts of one column each.

        A kind that is slow to build calls its function's own checks instead, and may estimate.
        """
        parts = {name: features.length(words) for name in self.needs()}
        return self.build(words, parts, "cpu").sizes["feature"]

    def memory(self) -> float:
        """Bytes for the models that it loads."""
        return 0


class _Transformer(Space):
    model: NameOrPath
    precision: Literal["float32", "bfloat16"] = "float32"
    """`bfloat16` is faster on some hardware, and less exact."""
    libraries = ("torch", "transformers", "tokenizers", "wordfreq")

    def sources(self, words: pd.DataFrame, out: str | None) -> Any:
        return features.model_revision(self.model)

    def memory(self) -> float:
        return 6e8 + sum(
            file.stat().st_size for file in features.fetch_model(self.model).glob("*.safetensors")
        )


class Contextual(_Transformer):
    """A transformer's vector for each word, given a window of words. Lists make a grid of models."""

    kind: Literal["contextual"]
    model: NameOrPath = "google-bert/bert-base-uncased"
    """A Hugging Face name, or a folder."""
    layer: OneOrMore[NonNegativeInt] = [7]
    """Index into `hidden_states`; 0 is the embeddings."""
    context: OneOrMore[PositiveInt] = [5]
    """Words in the window, this one included."""
    direction: OneOrMore[Literal["past", "future"]] = ["past"]
    """Whether the window ends or starts at this word."""
    lag: OneOrMore[NonNegativeInt] = [0]
    """Take the vector of the word this many places into the window."""
    untrained: bool = False
    """Use random weights, as a control."""
    seed: NonNegativeInt = 0
    """For the random weights."""

    def window(self) -> features.Window:
        """Of one point of the grid."""
        return features.Window(self.layer[0], self.context[0], self.direction[0], self.lag[0])

    def width(self, words: pd.DataFrame, widths: Mapping[str, int]) -> int:
        check_seed(self.seed)
        features.check_windows(self.model, [self.window()], words)
        return read_shape(features.fetch_model(self.model)).width


class Surprisal(_Transformer):
    """Each word's surprisal under a causal language model."""

    kind: Literal["surprisal"]
    model: NameOrPath = "openai-community/gpt2"
    """A Hugging Face name, or a folder."""
    context: Literal["story", "sentence"] = "story"
    """What the model has read before the word."""
    sentence: str | None = None
    """The column that numbers sentences, if its name is unusual."""

    def build(self, words: pd.DataFrame, parts: Mapping[str, xr.DataArray], device: str) -> xr.DataArray:
        return features.surprisal(words, device=device, **self.keywords())

    def width(self, words: pd.DataFrame, widths: Mapping[str, int]) -> int:
        causal.surprisal_texts(words, self.model, context=self.context, sentence=self.sentence)
        return 1


class Static(Space):
    """A vector per word type."""

    kind: Literal["static"]
    vectors: NameOrPath
    """A GloVe or word2vec file, or a spaCy pipeline such as `en_core_web_lg`."""
    binary: bool | None = None
    """Whether the file is binary, if its name does not say."""
    libraries = ("wordfreq",)

    def sources(self, words: pd.DataFrame, out: str | None) -> Any:
        origin = vectors.find_vectors(self.vectors)
        return _content(origin, out) if isinstance(origin, Path) else origin.revision

    def width(self, words: pd.DataFrame, widths: Mapping[str, int]) -> int:
        return vectors.vectors_width(self.vectors, binary=self.binary)


class _Parsed(Space):
    pipeline: NameOrPath = PIPELINE
    """A spaCy pipeline."""
    sentence: str | None = None
    """The column that numbers sentences, if its name is unusual."""
    libraries = ("spacy", "wordfreq")
    usual_width: ClassVar[int] = 1

    def sources(self, words: pd.DataFrame, out: str | None) -> Any:
        return find_pipeline(self.pipeline).revision

    def width(self, words: pd.DataFrame, widths: Mapping[str, int]) -> int:
        syntax.plan_parse(words, self.pipeline, self.sentence)
        return self.usual_width

    def memory(self) -> float:
        return _SPACY_BYTES


class Tags(_Parsed):
    """One-hot part of speech, or dependency label."""

    kind: Literal["pos", "dep"]
    usual_width = 45


class NodeCount(_Parsed):
    """The subtrees that each word completes."""

    kind: Literal["node_count"]
    trees: FilePath | None = None
    """A folder of bracketed constituency trees, named by story. Default: dependency subtrees."""

    def sources(self, words: pd.DataFrame, out: str | None) -> Any:
        return _content(self.trees, out) if self.trees else super().sources(words, out)

    def width(self, words: pd.DataFrame, widths: Mapping[str, int]) -> int:
        return (Space if self.trees else _Parsed).width(self, words, widths)


class Complexity(NodeCount):
    """Node count, length and frequency: the paper's CM."""

    kind: Literal["complexity"]  # type: ignore[assignment]
    language: str = "en"
    """For the frequencies."""

    def width(self, words: pd.DataFrame, widths: Mapping[str, int]) -> int:
        features.frequency(words, language=self.language)
        super().width(words, widths)
        return 3


class SyntacticSurprisal(_Parsed):
    """The surprisal of each word's fine-grained tag."""

    kind: Literal["syntactic_surprisal"]
    order: PositiveInt = 3
    """Tags in the n-gram."""

    def width(self, words: pd.DataFrame, widths: Mapping[str, int]) -> int:
        syntax.check_order(self.order)
        return super().width(words, widths)


class Length(Space):
    """Characters in each word."""

    kind: Literal["length"]


class Frequency(Space):
    """log10 of occurrences per billion words."""

    kind: Literal["frequency"]
    language: str = "en"
    """A wordfreq language code."""
    libraries = ("wordfreq",)


class Random(Space):
    """A random vector per word type, as a control."""

    kind: Literal["random"]
    dimensions: PositiveInt = 768
    """Its length."""
    seed: NonNegativeInt = 0
    """For the vectors."""
    function = "random_vectors"
    libraries = ("numpy",)

    def width(self, words: pd.DataFrame, widths: Mapping[str, int]) -> int:
        return super().width(words.head(1), widths)


class Timing(Space):
    """Duration, gaps to the neighbouring onsets, and position in the sentence."""

    kind: Literal["timing"]
    names: OneOrMore[Literal["duration", "gap_before", "gap_after", "position"]] | None = None
    """Default: all that the word table allows."""
    max_gap: PositiveFloat = 2.0
    """Longer gaps count as this many seconds."""
    sentence: str | None = None
    """The column that numbers sentences, if its name is unusual."""
    reads_text_only = False


class Columns(Space):
    """Columns of the word table: numbers as they are, text one-hot."""

    kind: Literal["columns"]
    names: OneOrMore[str]
    """The columns."""
    categorical: list[str] = []
    """Numeric columns to treat as labels."""
    reads_text_only = False


class Audio(Space):
    """Loudness and mel bands of the stimulus during each word."""

    kind: Literal["audio"]
    root: FilePath
    """The folder below which the table's `sound` paths lie, or the one audio file."""
    n_mels: NonNegativeInt = 8
    """Mel bands."""
    edges: list[float] | None = None
    """Measure between these times after onset, in place of the word's duration."""
    sound: str = "sound"
    """The column that names each word's file."""
    start: str = "start"
    """The column with each word's onset in that file."""
    optional: bool = False
    """If there is no audio file at all below `root`, go on without it, and say so in the report."""
    reads_text_only = False

    def _is_absent(self) -> bool:
        sounds = (file for file in self.root.rglob("*") if file.suffix.lower() in _SOUNDS and file.is_file())
        return self.optional and not self.root.is_file() and not any(sounds)

    def sources(self, words: pd.DataFrame, out: str | None) -> Any:
        if self._is_absent():
            warnings.warn(
                f"There is no audio under {self.root}, so acoustics are not controlled for.",
                AnalysisWarning,
                2,
            )
            return None
        return [file_digest(file, out) for file in features.audio_files(words, self.root, sound=self.sound)]

    def build(self, words: pd.DataFrame, parts: Mapping[str, xr.DataArray], device: str) -> xr.DataArray:
        if self._is_absent():
            return as_features(words, np.zeros((len(words), 1)), ["no audio"], kind="audio")
        return super().build(words, parts, device)

    def width(self, words: pd.DataFrame, widths: Mapping[str, int]) -> int:
        if self._is_absent():
            return 1
        return (1 + self.n_mels) * len(acoustics.plan_audio(words, **self.keywords()).suffixes)


class Table(Space):
    """Your own features."""

    kind: Literal["table"]
    source: FilePath
    """A `.npy`, CSV or TSV file, with word labels or one row per word."""
    names: OneOrMore[str] | None = None
    """The columns to use. Default: all but the labels."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, if the file leaves it in doubt."""

    def sources(self, words: pd.DataFrame, out: str | None) -> Any:
        return _content(self.source, out)

    def build(self, words: pd.DataFrame, parts: Mapping[str, xr.DataArray], device: str) -> xr.DataArray:
        return features.from_table(words, self.source, columns=self.names, decimal=self.decimal)
