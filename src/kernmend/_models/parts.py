"""Where a model keeps what it has fitted."""

from collections.abc import Callable
from typing import Any, TypeVar

from kernmend._core.threads import blas_threads

T = TypeVar("T")


class Parts(dict[str, Any]):
    """Fitted parts by name."""

    def fitted(self, name: str, fit: Callable[[], T]) -> T:
        if name not in self:
            with blas_threads(1):  # The kernels bring their own threads.
                self[name] = fit()
        return self[name]
