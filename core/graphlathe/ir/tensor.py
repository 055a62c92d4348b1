"""Constant tensors whose bytes stay on disk until someone needs them."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from graphlathe.ir import dtypes

Array: TypeAlias = NDArray[Any]

SMALL_BYTES = 1024
"""Tensors below this size travel inline; larger ones are referred to where they lie."""
_SPILL_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 20
_SAMPLE_BYTES = 64


class Span(NamedTuple):
    """A stretch of a file."""

    path: Path
    offset: int
    length: int

    def read(self) -> Array:
        data = np.empty(self.length, np.uint8)
        with self.path.open("rb") as file:
            file.seek(self.offset)
            if file.readinto(data.data) != self.length:
                raise OSError(f"{self.path.name} shrank while it was in use")
        return data

    def chunks(self) -> Iterator[memoryview]:
        for start in range(0, self.length, _CHUNK_BYTES):
            yield Span(self.path, self.offset + start, min(_CHUNK_BYTES, self.length - start)).read().data


class Scratch:
    """A folder for what would otherwise sit in memory."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._numbers = itertools.count()

    def new_file(self) -> Path:
        return self.folder / f"file-{next(self._numbers)}"

    def spill(self, data: bytes | memoryview) -> Span:
        path = self.folder / "spilled"
        with path.open("ab") as file:
            return Span(path, file.tell(), file.write(data))


class Tensor:
    """An immutable constant. Tensors are equal when dtype, shape and bytes are."""

    __slots__ = ("_array", "_digest", "_hash", "data", "dtype", "shape", "source", "unrounded", "varints")

    def __init__(self, dtype: int, shape: tuple[int, ...], data: bytes | Span | list[bytes]) -> None:
        self.dtype, self.shape = dtype, shape
        self.data = data
        """The bytes as in ONNX's `raw_data`, or the list of strings."""
        self.source: TensorProto | None = None
        """The message it was read from, for the fields that only ride along."""
        self.varints: Span | None = None
        """The whole field as it was read, where that is shorter than the raw bytes."""
        self.unrounded: Array | None = None
        """For a freshly folded float16 result: its float32 form, from which folding goes on."""
        self._array: Array | None = None
        self._hash: int | None = None
        self._digest: bytes | None = None

    @classmethod
    def of(cls, array: Array, scratch: Scratch | None = None) -> Tensor:
        if array.dtype == object:
            return cls(dtypes.STRING, array.shape, list(array.flat))
        dtype = dtypes.from_numpy(array.dtype)
        data: bytes | memoryview
        if dtypes.bits(dtype) < 8:
            data = numpy_helper.from_array(array).raw_data
        else:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        return cls(dtype, array.shape, scratch.spill(data) if scratch and len(data) >= _SPILL_BYTES else bytes(data))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        if isinstance(self.data, list):
            return sum(map(len, self.data))
        return self.data.length if isinstance(self.data, Span) else len(self.data)

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        return Tensor(self.dtype, shape, self.data)

    def array(self) -> Array:
        """The elements, not to be written to. Large ones are read anew on each call."""
        if self._array is not None:
            return self._array
        if isinstance(self.data, list):
            array = np.array(self.data, object)
        else:
            data = self.data.read().data if isinstance(self.data, Span) else self.data
            if dtypes.bits(self.dtype) < 8:
                array = numpy_helper.to_array(TensorProto(data_type=self.dtype, dims=self.shape, raw_data=bytes(data)))
            else:
                array = np.frombuffer(data, dtypes.to_numpy(self.dtype))
        array = array.reshape(self.shape)
        if not isinstance(self.data, Span):
            self._array = array
        return array

    def digest(self) -> bytes:
        if self._digest is None:
            state = hashlib.sha256(repr((self.dtype, self.shape)).encode())
            if isinstance(self.data, Span):
                for chunk in self.data.chunks():
                    state.update(chunk)
            else:
                state.update(self.data if isinstance(self.data, bytes) else repr(self.data).encode())
            self._digest = state.digest()
        return self._digest

    def __hash__(self) -> int:
        """Hashes a sample from the middle, so that a weight is read whole only when it may have a twin."""
        if self._hash is None:
            start = max(0, self.nbytes - _SAMPLE_BYTES) // 2
            sample: object
            if isinstance(self.data, Span):
                sample = (
                    Span(self.data.path, self.data.offset + start, min(_SAMPLE_BYTES, self.nbytes)).read().tobytes()
                )
            else:
                sample = self.data[start : start + _SAMPLE_BYTES] if isinstance(self.data, bytes) else tuple(self.data)
            self._hash = hash((self.dtype, self.shape, sample))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tensor) or (self.dtype, self.shape) != (other.dtype, other.shape):
            return False
        if isinstance(self.data, Span) or isinstance(other.data, Span):
            return self.data == other.data or (hash(self) == hash(other) and self.digest() == other.digest())
        return self.data == other.data

    def __repr__(self) -> str:
        return f"{dtypes.NAMES[self.dtype]}{list(self.shape)}"
