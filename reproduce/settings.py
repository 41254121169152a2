"""How much of each experiment to run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """`size` is the number of MNIST and DNA rows; `table_rows` caps the poster's tables."""

    size: int = 1000
    ratios: tuple[float, ...] = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
    donor_counts: tuple[int, ...] = (1, 2, 3, 4, 5)
    rounds: int = 40
    table_rows: int | None = None
    missing: tuple[float, ...] = (0.2, 0.5, 0.8)
    cluster_missing: tuple[float, ...] = (0.5, 0.7, 0.8, 0.9)
    imputation_seeds: int = 3
    cluster_seeds: int = 8


QUICK = Settings(
    size=200,
    ratios=(0.3, 0.8),
    donor_counts=(1, 5),
    rounds=10,
    table_rows=60,
    missing=(0.2, 0.5),
    cluster_missing=(0.5, 0.8),
    imputation_seeds=1,
    cluster_seeds=1,
)
