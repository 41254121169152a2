"""What the checks of a table cost, the search for likely mistakes included."""

import numpy as np
from sklearn.utils import check_array

from kernmend._tables.table import as_table


class Gate:
    params = [["100x10", "1000x100", "1000000x10"]]
    param_names = ["shape"]

    def setup(self, shape):
        rng = np.random.default_rng(0)
        self.X = rng.normal(size=tuple(map(int, shape.split("x"))))
        self.X[rng.random(self.X.shape) < 0.1] = np.nan

    def time_checks(self, shape):
        as_table(self.X)

    def time_scikit_learn_check_array(self, shape):
        check_array(self.X, ensure_all_finite="allow-nan")
