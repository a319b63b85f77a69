"""Cross-validated ridge from word features to sensors and times."""

from meg_xr.encoding.fit import encode
from meg_xr.encoding.outputs import predictions, weights
from meg_xr.encoding.results import merge_results, select
from meg_xr.encoding.variance import partition_variance

__all__ = ["encode", "merge_results", "partition_variance", "predictions", "select", "weights"]
