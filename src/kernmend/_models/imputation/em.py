"""The conditional mean under a Gaussian, with its ridge chosen on held-out cells."""

from dataclasses import dataclass

import numpy as np

from kernmend._gaussian.model import Gaussian, column_groups
from kernmend._models.imputation.job import Imputation
from kernmend._models.imputation.problem import ImputeProblem
from kernmend._models.linear import fit_gaussians
from kernmend._tables.holdout import at_most_rows, hide_in_folds
from kernmend._tables.scaling import Units


def tuned_gaussian(problem: ImputeProblem) -> Gaussian:
    sample = at_most_rows(problem.data)
    folds = hide_in_folds(sample, np.random.default_rng(problem.seed), problem.owners)
    return fit_gaussians(sample, folds, problem.n_threads)[0][0]


def impute_em(problem: ImputeProblem) -> np.ndarray:
    return tuned_gaussian(problem).fill(problem.data, problem.n_threads)


@dataclass(frozen=True)
class Gaussians:
    """One for each group of columns, to fill new rows."""

    units: Units
    models: list[tuple[np.ndarray, Gaussian]]

    @classmethod
    def of(cls, job: Imputation) -> "Gaussians":
        whole, rows = job.scaled(), np.arange(len(job.values))
        groups = column_groups(whole.data)
        return cls(
            job.units, [(group, tuned_gaussian(whole.part(rows, group))) for group in groups]
        )

    def fill(self, values: np.ndarray, n_threads: int) -> np.ndarray:
        data = self.units.standardised(values)
        for group, model in self.models:
            data[:, group] = model.fill(data[:, group], n_threads)
        return self.units.restore(data)
