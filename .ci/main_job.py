"""Run every kernel of the main job in a fresh install. The argument says if it has OpenMP."""

import contextlib
import io
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy import sparse

import kernmend as km

package = Path(km.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed copy"
assert not find_spec("pandas") and not find_spec("Cython"), "the environment is not clean"
assert (package / "py.typed").is_file() and (package / "_ext" / "runtime.pyi").is_file()

with contextlib.redirect_stdout(io.StringIO()) as config:
    km.show_config()
print(config.getvalue(), end="")
assert f"OpenMP: {sys.argv[1]}" in config.getvalue()

rng = np.random.default_rng(0)
real = rng.random((300, 5)) @ rng.normal(size=(5, 120))
hidden = rng.random(real.shape) < 0.4
tables = {"real": (real, np.asarray), "binary": (real > 0, np.asarray)}
tables["sparse"] = real * (real > 0), sparse.csr_array
for kind, (full, container) in tables.items():
    unit_rows = full / np.linalg.norm(full, axis=1, keepdims=True)
    truth, X = unit_rows @ unit_rows.T, container(np.where(hidden, np.nan, full))
    naive = km.affinity(X, estimator="pairwise", n_threads=2).matrix
    before = np.linalg.norm(naive - truth)
    assert np.linalg.norm(km.affinity(X, n_threads=2).matrix - truth) < before
    for method in ("auto", "dykstra", "cyclic", "parallel"):
        result = km.affinity(X, estimator="calibrated", method=method, n_threads=2)
        after = np.linalg.norm(result.matrix - truth)
        print(f"{kind}, {method}: error {before:.2f} -> {after:.2f}")
        assert after < before
        assert method in ("cyclic", "parallel") or np.linalg.eigvalsh(result.matrix)[0] > -1e-9
