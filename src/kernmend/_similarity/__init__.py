"""Affinities of incomplete rows: estimates, and bounds on the true values."""

from kernmend._similarity.bounds import affinity_bounds, pair_bounds
from kernmend._similarity.metrics import METRICS
from kernmend._similarity.pairwise import PairwiseEstimate, pairwise_estimate

__all__ = ["METRICS", "PairwiseEstimate", "affinity_bounds", "pair_bounds", "pairwise_estimate"]
