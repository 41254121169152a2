"""The base of every estimator: the input that it takes, and a pickle that later releases open."""

import inspect
import pickle
import warnings
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from kernmend._core.config import __version__


class StoredEstimator(BaseEstimator):
    """A parameter that is newer than a pickle gets its default.

    An estimator whose fit leaves private classes `_keeps_rows`. Its pickle holds those classes
    only as a cache for the same release, and any other is fitted again on the rows.
    """

    _keeps_rows = False
    check_input: bool

    def _note_rows(self, X: Any) -> None:
        if self._keeps_rows:
            self._training = deepcopy(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_training" in state:
            rows, private = state.pop("_training"), [n for n in state if _is_private(n, state[n])]
            cache = pickle.dumps({name: state.pop(name) for name in private})
            state |= {"_training": rows, "_cache": (__version__, cache)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        parameters = inspect.signature(type(self)).parameters.values()
        self.__dict__.update({p.name: p.default for p in parameters if p.default is not p.empty})
        if any(hasattr(type(value), "is_released") for value in state.values()):
            from kernmend._released.estimators import migrate

            return migrate(self, state)
        state = dict(state)
        if "_cache" not in state:
            return super().__setstate__(state)
        release, cache = state.pop("_cache")
        with suppress(AttributeError, ImportError):  # a class is gone
            if release == __version__:
                return super().__setstate__(state | pickle.loads(cache))
        return self._refit(state["_training"], state)

    def _refit(self, rows: Any, state: dict[str, Any], **options: Any) -> None:
        """Fit with the parameters in `state` or `options`, and keep its public attributes."""
        parameters = {name: state.get(name, value) for name, value in self.get_params().items()}
        # The rows were accepted once, and warned of.
        options |= {"check_input": False, "memory_limit": None, "gamma": state.get("gamma_")}
        self.set_params(
            **parameters | {name: options[name] for name in options.keys() & parameters}
        )
        with warnings.catch_warnings(action="ignore"):
            self.fit(rows)
            if "cluster_centers_" in state:  # the clusters keep their numbers
                points, labels = np.asarray(self.transform(rows)), state["labels_"]
                centres = [points[labels == k].mean(axis=0) for k in range(labels.max() + 1)]
                state = state | {"cluster_centers_": np.array(centres)}
        kept = state | parameters
        self.__dict__.update({n: value for n, value in kept.items() if not _is_private(n, value)})


def _is_private(name: str, value: Any) -> bool:
    is_ours = name.startswith("_") and not name.startswith(("_sklearn", "_metadata"))
    return is_ours or type(value).__module__.startswith("kernmend._")
