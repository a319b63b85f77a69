"""Bytes that the work needs, from its shape alone."""

from dataclasses import dataclass

_FEWEST_TARGETS = 32
_GPU_BYTES = 3e9  # leaves room for CUDA itself on a 4 GB card


@dataclass(frozen=True)
class Shape:
    words: int
    times: int
    reading: float  # a block of sensors, as its chunks and as one array
    features: int = 0
    folds: int = 0
    weightings: int = 0

    @property
    def _columns(self) -> int:
        return min(self.words, self.features) + 1

    @property
    def design(self) -> float:
        """Standardising or whitening the features, with its copies, in float64."""
        return 8 * (2.5 * self.words * self.features + 12 * self._columns**2)

    @property
    def plan(self) -> float:
        """The decompositions that a fit holds, at float64."""
        groups = min(self.folds, 6)
        matrices = 2 * self.folds + 3 * max(groups * (groups - 1) / 2, 3)
        return 4 * self.words * self._columns + 8 * self.weightings * matrices * self._columns**2

    @property
    def per_target(self) -> float:
        return 4 * 4 * self.words + 8 * 14 * self._columns + 8 * 10 * self.folds

    @property
    def least(self) -> float:
        """The smallest memory in which a fit can run."""
        gathering = 1.5 * self.plan  # in both precisions
        return max(self.design, gathering, self.plan + self.reading + _FEWEST_TARGETS * self.per_target)

    def batch(self, memory: float, device: str) -> int:
        """How many targets to take at once."""
        room = memory - self.plan - self.reading
        if device != "cpu":
            room = min(room, _GPU_BYTES - self.plan)
        # Half, because a worker also holds values that wait for other tasks.
        return max(_FEWEST_TARGETS, int(room / 2 / self.per_target))

    def lagged(self, columns: int, others: int, lags: int, itemsize: int) -> tuple[float, float]:
        """The smallest memory for deconvolving ``columns`` beside ``others``, and how much the solution holds."""
        unknowns, samples = (columns + others) * lags, self.words * lags / 3
        rows = itemsize * columns * min(self.times, lags) * unknowns
        solving = itemsize * (unknowns**2 + 2.5 * samples * (columns + others))
        return rows + max(solving + 8 * self.words * self.features, 1.5 * self.reading), rows

    def null(self, products: float) -> float:
        """The smallest memory for a sign-flip null that holds so many bytes of Q."""
        return max(self.design, products + 4 * self.words * self._columns + self.reading + 150e6)
