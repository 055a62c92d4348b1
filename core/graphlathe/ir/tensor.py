"""Constant tensors whose bytes stay on disk until someone needs them."""

from __future__ import annotations

import hashlib
import math

import numpy as np
from onnx import TensorProto, numpy_helper

from graphlathe.ir import dtypes
from graphlathe.ir.storage import Array, Flipped, Scratch, Span, Unread

SMALL_BYTES = 1024
"""Tensors below this size travel inline; larger ones are referred to where they lie."""
_SPILL_BYTES = 1 << 16
_KEPT_BYTES = 1 << 14
_SAMPLE_BYTES = 32


class Tensor:
    """An immutable constant. Tensors are equal when dtype, shape and bytes are."""

    __slots__ = ("_array", "_digest", "_hash", "data", "dtype", "shape", "source", "unrounded", "varints")

    def __init__(self, dtype: int, shape: tuple[int, ...], data: bytes | Unread | list[bytes]) -> None:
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
        data = self.data
        return len(data) if isinstance(data, bytes) else sum(map(len, data)) if isinstance(data, list) else data.length

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        return Tensor(self.dtype, shape, self.data)

    def flipped(self) -> Tensor | None:
        """The transpose of a large matrix, to be computed when it is read."""
        is_plain = self.dtype in dtypes.NATIVE and len(self.shape) == 2
        if not (is_plain and isinstance(self.data, Span) and self.data.length >= _SPILL_BYTES):
            return None
        return Tensor(self.dtype, self.shape[::-1], Flipped(self.data, self.shape[0], dtypes.bits(self.dtype) // 8))

    def raw(self) -> bytes | memoryview:
        """The bytes of a numeric tensor."""
        assert not isinstance(self.data, list)
        return self.data if isinstance(self.data, bytes) else self.data.read().data

    def array(self) -> Array:
        """The elements, not to be written to. Large ones are read anew on each call."""
        if self._array is not None:
            return self._array
        if isinstance(self.data, list):
            array = np.array(self.data, object)
        else:
            data = self.raw()
            if dtypes.bits(self.dtype) < 8:
                array = numpy_helper.to_array(TensorProto(data_type=self.dtype, dims=self.shape, raw_data=bytes(data)))
            else:
                array = np.frombuffer(data, dtypes.to_numpy(self.dtype))
        array = array.reshape(self.shape)
        if isinstance(self.data, (bytes, list)) or self.data.length <= _KEPT_BYTES:
            self._array = array
        return array

    def digest(self) -> bytes:
        if self._digest is None:
            state = hashlib.sha256(repr((self.dtype, self.shape)).encode())
            if isinstance(self.data, Unread):
                for chunk in self.data.chunks():
                    state.update(chunk)
            else:
                state.update(self.data if isinstance(self.data, bytes) else repr(self.data).encode())
            self._digest = state.digest()
        return self._digest

    def excerpt(self, start: int, length: int) -> bytes:
        """Some of the bytes of a numeric tensor."""
        assert not isinstance(self.data, list)
        return self.data[start : start + length] if isinstance(self.data, bytes) else self.data.excerpt(start, length)

    def __hash__(self) -> int:
        """Hashes a sample from the middle, so that a weight is read whole only when it may have a twin."""
        if self._hash is None:
            if isinstance(self.data, list):
                self._hash = hash((self.shape, *self.data))
            else:
                length = min(size := self.nbytes, _SAMPLE_BYTES)
                self._hash = hash((self.dtype, self.shape, self.excerpt((size - length) // 2, length)))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tensor) or self.dtype != other.dtype or self.shape != other.shape:
            return False
        if self.data == other.data:
            return True
        is_unread = isinstance(self.data, Unread) or isinstance(other.data, Unread)
        return is_unread and hash(self) == hash(other) and self.digest() == other.digest()

    def __repr__(self) -> str:
        return f"{dtypes.NAMES[self.dtype]}{list(self.shape)}"
