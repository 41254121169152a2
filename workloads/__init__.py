"""The inputs and scores of the tests, the benchmarks and the reproduction.

The same arguments give the same bytes. docs/data.md describes the data sets.
"""

from .affinities import (
    dna,
    dropouts,
    hide,
    many_digits,
    mnist,
    msd,
    nearest_neighbour_accuracy,
    rare_ones,
    shared_feature_affinity,
)
from .biclustering import Biclustering, lung_biclustering
from .covariance import correlation_cases, portfolio_risk, staggered
from .defaults import (
    board,
    checkerboard,
    factor_table,
    kernel,
    kernel_scores,
    median_rbf,
    real_valued_case,
)
from .imputation import (
    adult,
    censored_mice,
    imputation_case,
    knock_out,
    numeric_cases,
    rmse,
    scaled_error,
    ubiquitin,
)
from .neighbours import genotypes, mice, nearest, neighbour_cases, recall, repeated_samples
from .ratings import ratings, ratings_error, star_ratings
from .repair import factor_correlation, invalid_stack, mirrored, repair_case
from .sources import DATA, SOURCES, MissingData, available, load, path, table, using
from .varied import varied_problem
