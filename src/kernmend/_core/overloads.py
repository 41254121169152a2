"""Decorators that tell a type checker what container a function returns. They do nothing else."""

from collections.abc import Callable, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Literal,
    ParamSpec,
    Protocol,
    TypeVar,
    cast,
    overload,
)

import numpy as np

if TYPE_CHECKING:
    import pandas


class _HasColumns(Protocol):
    """A frame, known by its form, so that a library without types does not match everything."""

    @property
    def columns(self) -> Any: ...


class _HasPositions(Protocol):
    @property
    def iloc(self) -> Any: ...


P = ParamSpec("P")
F = TypeVar("F", bound=_HasColumns)
Container = TypeVar("Container", bound=_HasColumns | np.ndarray)
Cells = np.ndarray | Sequence[Sequence[float | None]]


class _KeepsContainer(Protocol[P]):
    @overload
    def __call__(self, X: F, /, *a: P.args, **k: P.kwargs) -> F: ...
    @overload
    def __call__(self, X: Cells, /, *a: P.args, **k: P.kwargs) -> np.ndarray: ...
    @overload
    def __call__(self, X: Any, /, *a: P.args, **k: P.kwargs) -> Any: ...


class _Fills(Protocol[P]):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, X: F, /, *a: Any, return_std: Literal[True], **k: Any
    ) -> tuple[F, F]: ...
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, X: Cells, /, *a: Any, return_std: Literal[True], **k: Any
    ) -> tuple[np.ndarray, np.ndarray]: ...
    @overload
    def __call__(self, *a: Any, return_std: bool, **k: Any) -> Any: ...
    @overload
    def __call__(self, X: F, /, *a: P.args, **k: P.kwargs) -> F: ...
    @overload
    def __call__(self, X: Cells, /, *a: P.args, **k: P.kwargs) -> np.ndarray: ...
    @overload
    def __call__(self, X: Any, /, *a: P.args, **k: P.kwargs) -> Any: ...


class _LabelsRows(Protocol[P]):
    @overload
    def __call__(self, X: _HasPositions, /, *a: P.args, **k: P.kwargs) -> "pandas.Series": ...
    @overload
    def __call__(self, X: Cells, /, *a: P.args, **k: P.kwargs) -> np.ndarray: ...
    @overload
    def __call__(self, X: Any, /, *a: P.args, **k: P.kwargs) -> Any: ...


def keeps_container(function: Callable[Concatenate[Any, P], Any]) -> _KeepsContainer[P]:
    return cast(Any, function)


def fills_container(function: Callable[Concatenate[Any, P], Any]) -> _Fills[P]:
    return cast(Any, function)


def labels_rows(function: Callable[Concatenate[Any, P], Any]) -> _LabelsRows[P]:
    return cast(Any, function)
