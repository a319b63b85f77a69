"""The two ways a call can fail, and the warning it can give."""


class InputError(ValueError):
    """Something the user gave is wrong. The message says what, where and what to do. Exit code 2."""


class WorkError(RuntimeError):
    """The input was fine but the work failed. Finished units are kept. Exit code 1."""


class AnalysisWarning(UserWarning):
    """The result is valid but may not answer the question: too few draws, a narrow grid, low power."""
