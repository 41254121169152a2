"""Affinities of incomplete rows: estimates, and bounds on the true values."""

from kernmend.similarity.metrics import METRICS, metric_range
from kernmend.similarity.pairwise import PairwiseEstimate, pairwise_estimate

__all__ = ["METRICS", "PairwiseEstimate", "metric_range", "pairwise_estimate"]
