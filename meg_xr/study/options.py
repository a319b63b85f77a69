"""Everything that a study file can say. The reference in the manual is generated from these classes."""

from functools import cached_property
from inspect import signature
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from meg_xr.epochs import settings
from meg_xr.inference import permutation_test, population_test
from meg_xr.inference.draws import MAX_DRAWS
from meg_xr.store import digest
from meg_xr.study.fields import Bytes, FilePath, OneOrMore, Options, PathOrUrl, suggestion
from meg_xr.study.grids import expand
from meg_xr.study.spaces import Space

# Each default is that of the function which the option stands for.
_DEFAULT = vars(settings.Preprocessing()) | {
    name: one.default
    for test in (population_test, permutation_test)
    for name, one in signature(test).parameters.items()
}


def _off(value: Any) -> Any:
    return None if str(value).lower() in ("false", "none", "no", "off") else value


class RawRecording(Options):
    """One entry of `data.recordings`."""

    raw: FilePath
    """A file that MNE reads."""
    words: FilePath
    """The words heard in it."""
    subject: str = "01"
    """Who heard them."""
    session: str = ""
    """In which session."""
    story: str | None = None
    """The story, if the words do not say, or hold several."""
    offset: float = 0.0
    """Seconds into the recording at which the words' clock starts."""


class Data(Options):
    """Where the recordings and words are. Give one of `bids`, `recordings` and `epochs`."""

    bids: FilePath | None = None
    """A BIDS folder."""
    recordings: list[RawRecording] | None = None
    """Raw files with word tables, outside BIDS."""
    epochs: OneOrMore[FilePath] | dict[str, OneOrMore[FilePath]] | None = None
    """`-epo.fif` files, listed or by subject; or a zarr store from `meg-xr simulate --epochs-only`."""
    words: OneOrMore[FilePath] | None = None
    """With `epochs`: the full word table, if the epochs' metadata lacks words or is absent."""
    subjects: OneOrMore[str] | None = None
    """Default: all."""
    session: str = "first"
    """`first`, a label, `mean`, or `all`."""
    tasks: OneOrMore[str] | None = None
    """BIDS tasks. Default: all but rest and empty-room recordings."""
    text: str | None = None
    """The column with the words, if its name is unusual."""
    onset: str | None = None
    """The same for their onsets."""
    story: str | None = None
    """The same for their story."""
    tier: str | None = None
    """The TextGrid tier."""
    unit: Literal["s", "ms", "samples"] | None = None
    """Of the onsets."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, if the file leaves it in doubt."""
    where: dict[str, str] | None = None
    """Keep only the rows whose columns match these regular expressions. The others give no context either."""
    score: dict[str, str] | None = None
    """Fit and score only the words that match. The others still give context."""
    transcripts: FilePath | dict[str, OneOrMore[FilePath]] | None = None
    """The text that was heard: a folder of files named by story, or files by story."""
    picks: OneOrMore[str] | None = None
    """Channel types or names. Default: MEG, EEG and intracranial channels."""
    bads: OneOrMore[str] | dict[str, OneOrMore[str]] | None = None
    """Sensors to leave out, for everyone or by subject."""
    montage: str | None = None
    """One of MNE's montages, for electrodes without positions."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.bids, self.recordings, self.epochs)) != 1:
            raise ValueError("give exactly one of bids, recordings and epochs")
        if self.words and not self.epochs:
            raise ValueError("words goes with epochs; recordings have their own")
        return self


class Preprocessing(Options):
    """From recordings to epochs."""

    l_freq: PositiveFloat | None = _DEFAULT["l_freq"]
    """High-pass edge in Hz; `null` for none."""
    h_freq: PositiveFloat | None = _DEFAULT["h_freq"]
    """Low-pass edge in Hz."""
    tmin: float = _DEFAULT["tmin"]
    """Start of each epoch, in seconds from word onset."""
    tmax: float = _DEFAULT["tmax"]
    """Its end."""
    sfreq: PositiveFloat = _DEFAULT["sfreq"]
    """Samples per second."""
    baseline: tuple[float | None, float | None] | None = None
    """Subtract the mean of this window, such as `[-0.2, 0]`."""
    clip: tuple[float, float] | None = None
    """Clip at these percentiles, such as `[5, 95]`."""
    reject: Annotated[Literal["auto"] | None, BeforeValidator(_off)] = _DEFAULT["reject"]
    """`auto` leaves out epochs with gross artefacts; `null` keeps them."""


class Encoding(Options):
    """The ridge fit."""

    folds: Annotated[int | str, Field(union_mode="left_to_right")] = _DEFAULT["folds"]
    """A column of the word table, or a number of contiguous folds."""
    alphas: OneOrMore[PositiveFloat] | None = None
    """Default: 17 penalties from 1 to 1e8."""
    ceiling: bool = False
    """Estimate the noise ceiling from repeated sessions."""
    slopes: bool = True
    """Also regress on each model of at most 20 columns, for signed effects in the signal's units."""


class Test(Options):
    """The permutation test, and the tests across subjects."""

    method: Literal["sign-flip", "shuffle", "none"] = Field(default="sign-flip", alias="null")
    """`shuffle` is the paper's test; `none` skips all tests."""
    n_permutations: Annotated[int, Field(ge=1, le=MAX_DRAWS)] = _DEFAULT["n_permutations"]
    """Raising it later computes only the new draws."""
    seed: NonNegativeInt = _DEFAULT["seed"]
    """For the draws."""
    deconvolve: Annotated[Literal["auto"] | bool, Field(union_mode="left_to_right")] = _DEFAULT["deconvolve"]
    """Separate overlapping responses, in the test and in slopes: `auto` where epochs overlap, `true` or `false`."""
    clusters: bool = _DEFAULT["clusters"]
    """Add cluster-mass tests, per subject and for the group."""
    cluster_threshold: PositiveFloat = _DEFAULT["cluster_threshold"]
    """In standard deviations of the null."""
    population: bool = True
    """Test across subjects, for a claim about new listeners. Needs `sign-flip` and two subjects."""
    compare: list[tuple[str, str]] = []
    """Pairs of models whose `r2` to compare across subjects."""
    correction: Literal["fdr", "max", "cluster"] = _DEFAULT["correction"]
    """For `population` and `compare`."""
    confidence: Annotated[float, Field(gt=0, lt=1)] = _DEFAULT["confidence"]
    """Of their intervals."""


class Tls(Options):
    """Files for a scheduler at a `tls://` address."""

    ca_file: FilePath
    """The certificate authority."""
    cert: FilePath
    """This client's certificate."""
    key: FilePath
    """Its key."""


class Compute(Options):
    """Where the work runs. Nothing here changes a result."""

    cluster: Literal["local", "threads", "slurm", "pbs", "sge"] = "local"
    """`local` starts worker processes on this machine; `threads` starts none."""
    scheduler: str | None = None
    """The address of a running Dask scheduler, to use in place of starting a cluster."""
    tls: Tls | None = None
    """For that scheduler."""
    workers: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Processes or jobs. Default: a process per core, as memory allows; 4 jobs."""
    cores: PositiveInt | None = None
    """Per worker. Default: this machine's, shared out; per job, `jobqueue.yaml`'s or 1."""
    memory: Bytes | None = None
    """Per worker, such as `4GB`. Default: 80% of this machine's, shared out; per job, `jobqueue.yaml`'s or 4GB."""
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = _DEFAULT["device"]
    """`cpu` or `cuda`."""
    jobs: dict[str, Any] = {}
    """Keywords for dask-jobqueue, such as `queue`, `account`, `walltime` and `interface`."""

    @model_validator(mode="after")
    def _sizes_apply(self) -> Self:
        if self.cluster == "threads" and (self.workers or self.cores or self.memory):
            raise ValueError(
                "workers, cores and memory need worker processes, which 'cluster: threads' has none of"
            )
        return self


class Study(Options):
    """The top level of the file."""

    name: str = "Encoding study"
    """The report's title."""
    out: PathOrUrl
    """The output folder or URL. It must be new, empty, or one that meg_xr made."""
    data: Data
    preprocessing: Preprocessing = Preprocessing()
    features: dict[str, Space] = {}
    """Feature spaces that models are made from or tested beyond, but that are not fitted."""
    models: Annotated[dict[str, Space], Field(min_length=1)]
    """Feature spaces to fit and test, by name."""
    encoding: Encoding = Encoding()
    test: Test = Test()
    compute: Compute = Compute()

    @cached_property
    def _expanded(self) -> tuple[dict[str, Space], list[str]]:
        return expand(self.features, self.models)

    @property
    def spaces(self) -> dict[str, Space]:
        """Every single space that is needed, each after its parts."""
        return self._expanded[0]

    @property
    def fitted(self) -> dict[str, Space]:
        return {name: self.spaces[name] for name in self._expanded[1]}

    @property
    def science(self) -> str:
        """A digest of all but where the work runs and is kept."""
        return digest(self.model_dump(mode="json", exclude={"compute", "out", "name"}))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names, test = list(self.fitted), self.test
        for name in (name for pair in test.compare for name in pair if name not in names):
            raise ValueError(f"test.compare names {name!r}, which is not a model. {suggestion(name, names)}")
        beyond = any(space.beyond for space in self.fitted.values())
        if test.method != "sign-flip" and (beyond or test.clusters or test.compare):
            raise ValueError("beyond, clusters and compare need the test 'null: sign-flip'")
        if test.method == "shuffle" and test.deconvolve is True:
            raise ValueError("the shuffle cannot deconvolve; use 'null: sign-flip'")
        if self.data.epochs and self.preprocessing.model_fields_set:
            raise ValueError("preprocessing does not apply to data.epochs, which are used as they are")
        if self.encoding.ceiling and self.data.session not in ("first", "mean", "all"):
            raise ValueError("encoding.ceiling needs data.session to be first, mean or all")
        return self


SECTIONS: dict[str, type[Options]] = {
    "data": Data,
    "data.recordings": RawRecording,
    "preprocessing": Preprocessing,
    "encoding": Encoding,
    "test": Test,
    "compute": Compute,
    "compute.tls": Tls,
}
