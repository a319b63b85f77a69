"""Tests and corrections on labelled arrays."""

from meg_xr.inference.ceiling import noise_ceiling, share_of_ceiling
from meg_xr.inference.clusters import cluster_table
from meg_xr.inference.permutation import permutation_test
from meg_xr.inference.population import compare_models, population_test
from meg_xr.inference.shuffle import SHUFFLE_FALSE_POSITIVE_RATES, masked_curves
from meg_xr.inference.slopes import slopes

__all__ = [
    "SHUFFLE_FALSE_POSITIVE_RATES",
    "cluster_table",
    "compare_models",
    "masked_curves",
    "noise_ceiling",
    "permutation_test",
    "population_test",
    "share_of_ceiling",
    "slopes",
]
