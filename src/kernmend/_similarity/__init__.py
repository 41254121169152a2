"""Affinities of incomplete rows: estimates, and bounds on the true values."""

from kernmend._similarity.bounds import affinity_bounds, pair_bounds
from kernmend._similarity.metrics import METRICS, metric_range
from kernmend._similarity.pairwise import PairwiseEstimate, pairwise_estimate

__all__ = [
    "METRICS",
    "PairwiseEstimate",
    "affinity_bounds",
    "metric_range",
    "pair_bounds",
    "pairwise_estimate",
]
