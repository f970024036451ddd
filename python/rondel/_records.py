"""Elements other than plain numbers, such as structs, strings and dates, as NumPy sees them."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

Runs = list[tuple[int, int]]

_INDEXABLE = {"i2": "i16", "i4": "i32", "i8": "i64", "f4": "f32", "f8": "f64"}


def as_records(array: Any) -> tuple[Any, str, str | None, Runs]:
    """Returns a view of its items as raw bytes, the name of their type, rondel's name for it if
    operators work on it, and the offset and length of each run of data in an item.
    """
    is_scalar = isinstance(array, np.generic)
    array = np.asarray(array)
    if is_scalar:
        # It is a copy, which it would be no use to write.
        array.flags.writeable = False
    description = _describe(array.dtype)
    return array.view(f"V{array.itemsize}", np.ndarray), *description


@functools.lru_cache
def _describe(dtype: np.dtype[Any]) -> tuple[str, str | None, Runs]:
    if dtype.hasobject:
        raise ValueError(f"its type {dtype} holds pointers; use a call such as bcast_object")
    if not dtype.isnative:
        raise ValueError(f"its type {dtype} is not in this machine's byte order; use astype")
    return str(dtype), _basic(dtype), _runs(dtype)


def as_doubles(terms: Any) -> Any:
    """A number, an array or an iterable of numbers as one aligned row of doubles."""
    is_lazy = isinstance(terms, Iterable) and not hasattr(terms, "__array__")
    array = np.asarray(list(terms) if is_lazy else terms)
    return np.require(array.astype(np.float64, casting="safe", copy=False).ravel(), None, "A")


def _fields(dtype: np.dtype[Any]) -> list[tuple[np.dtype[Any], int]]:
    fields: Any = dtype.fields
    return [fields[name][:2] for name in dtype.names or ()]


def _basic(dtype: np.dtype[Any]) -> str | None:
    if dtype.name == "bfloat16":
        return "bf16"
    match [field.str[1:] for field, _ in _fields(dtype)]:
        case [value, "i4"] if value in _INDEXABLE:
            return f"indexed_{_INDEXABLE[value]}"
    return None


def _runs(dtype: np.dtype[Any]) -> Runs:
    if dtype.subdtype is not None:
        item, shape = dtype.subdtype
        if _runs(item) == [(0, item.itemsize)]:
            return [(0, dtype.itemsize)]
        parts = [(item, index * item.itemsize) for index in range(math.prod(shape))]
    elif dtype.names is not None:
        parts = _fields(dtype)
    else:
        return [(0, dtype.itemsize)]
    return [(start + offset, length) for part, start in parts for offset, length in _runs(part)]
