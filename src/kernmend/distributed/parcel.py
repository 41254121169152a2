"""A call to a worker, packed so that Dask neither searches nor copies its arguments."""

import io
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np


class _Packer(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # What must stay on the client names a stand-in for the workers.
        if hasattr(type(value), "reduce_for_worker"):
            return value.reduce_for_worker()
        return super().reducer_override(value)


class Parcel:
    def __init__(self, call: Callable[..., Any]) -> None:
        head = io.BytesIO()
        buffers: list[pickle.PickleBuffer] = []
        _Packer(head, protocol=5, buffer_callback=buffers.append).dump(call)
        self._head = head.getvalue()
        self._buffers = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        self.nbytes = len(self._head) + sum(buffer.nbytes for buffer in self._buffers)

    def open(self) -> Callable[..., Any]:
        # Dask receives buffers end to end, wherever that makes them start.
        aligned = [part.copy() if part.ctypes.data % 8 else part for part in self._buffers]
        return pickle.loads(self._head, buffers=aligned)
