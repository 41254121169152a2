"""How every estimator is unpickled."""

import inspect
from typing import Any

from sklearn.base import BaseEstimator


class StoredEstimator(BaseEstimator):
    """Opens the pickles of earlier releases. A parameter that is newer gets its default."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        parameters = inspect.signature(type(self)).parameters.values()
        vars(self).update({p.name: p.default for p in parameters if p.default is not p.empty})
        if any(hasattr(type(value), "is_released") for value in state.values()):
            from kernmend._released.estimators import migrate

            migrate(self, state)
        else:
            super().__setstate__(state)
