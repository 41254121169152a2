"""Repair a stressed correlation matrix, and keep the entries that the scenario prescribes."""

import numpy as np
import pandas as pd

import kernmend as km

assets = ["equities", "credit", "oil", "gold", "bonds"]
historical = [
    [1.0, 0.6, 0.4, 0.1, -0.3],
    [0.6, 1.0, 0.3, 0.0, 0.2],
    [0.4, 0.3, 1.0, 0.3, -0.2],
    [0.1, 0.0, 0.3, 1.0, 0.3],
    [-0.3, 0.2, -0.2, 0.3, 1.0],
]
stressed = pd.DataFrame(historical, assets, assets)
fixed = pd.DataFrame(False, assets, assets)
for first, second, value in [("equities", "credit", 0.9), ("equities", "bonds", -0.7)]:
    stressed.loc[first, second] = stressed.loc[second, first] = value
    fixed.loc[first, second] = fixed.loc[second, first] = True

print(f"Lowest eigenvalue of the stressed matrix: {km.diagnose(stressed).min_eigenvalue:.3f}\n")

# A floor on the eigenvalues makes the Cholesky factor exist, as a simulation needs.
result = km.calibrate(stressed, fixed=fixed, min_eigenvalue=1e-4)
print(result.to_frame().round(3), "\n")
for change in result.largest_changes(3):
    print(f"{change.row} and {change.column}: {change.before:.3f} -> {change.after:.3f}")

draws = np.random.default_rng(0).normal(size=(100_000, 5)) @ np.linalg.cholesky(result.matrix).T
print(f"\nSimulated correlation of equities and credit: {np.corrcoef(draws.T)[0, 1]:.3f}")
