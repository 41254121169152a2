"""Names for the kinds of input that the public functions take."""

import os
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Union

from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import pandas
    import polars
    from scipy.sparse import sparray, spmatrix

FilePath: TypeAlias = str | os.PathLike[str]
Frame: TypeAlias = Union["pandas.DataFrame", "polars.DataFrame"]
# Rows are samples, and NaN is a missing cell.
TableLike: TypeAlias = Union[ArrayLike, Frame, "sparray", "spmatrix"]
# Square. An `Affinity` counts as an array, and a path leads to a .npy file.
MatrixLike: TypeAlias = ArrayLike | Frame | FilePath
# One number for all entries of a matrix, or one for each.
Entrywise: TypeAlias = ArrayLike | Frame
# Bytes, or a size such as "4GB".
MemoryLimit: TypeAlias = float | str
# A `dask.distributed.Client`.
DaskClient: TypeAlias = Any
Between: TypeAlias = Literal["rows", "columns"]
# What an absent cell of a sparse matrix means.
Implicit: TypeAlias = Literal["zero", "missing"]
