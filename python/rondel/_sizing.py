"""Arrays and objects as the bytes of calls that find their own sizes."""

import functools
import math
import operator
import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Array: TypeAlias = NDArray[Any]
Addressed: TypeAlias = Mapping[int, T] | Iterable[tuple[int, T]]
Element: TypeAlias = tuple[str | None, int, str]


@dataclass(slots=True)
class Call(Generic[T_co]):
    """What the native module needs of a call. `sizing.rs` describes the fields."""

    route: str
    ranks: list[int]
    parts: list[Any]
    element: Element | None
    finish: Callable[[list[tuple[int, Any]]], T_co]


# The bytes of each part, their type, and what makes a value of such bytes.
Encoded: TypeAlias = tuple[list[Any], Element | None, Callable[[Any], Any]]


def _as_array(array: Any) -> Array:
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    if hasattr(array, "__dlpack__"):
        return np.from_dlpack(array)
    return np.asarray(memoryview(array))


@functools.lru_cache
def _element(dtype: np.dtype[Any], row: tuple[int, ...]) -> Element:
    size = dtype.itemsize * math.prod(row)
    if dtype.hasobject:
        raise ValueError(f"the type {dtype} holds pointers; use a call such as alltoall_object")
    if size == 0:
        raise ValueError("its rows are empty, so they cannot be counted")
    return f"{dtype.kind}{8 * dtype.itemsize}", size, f"{dtype} {row}"


def _bytes_of(array: Array) -> Array:
    if array.dtype.names is not None:
        # The gaps between fields may belong to another view.
        fields, array = array, np.zeros(array.shape, array.dtype)
        array[...] = fields
    return array.ravel().view(np.uint8)


def arrays(sent: Iterable[Any], like: Any = None) -> Encoded:
    """Arrays may differ only in the length of their first axis. `like` is one that is not sent."""
    parts = [_as_array(it) for it in sent]
    forms = {
        (it.dtype, it.shape[1:]) for it in (parts if like is None else [*parts, _as_array(like)])
    }
    if not forms:
        raise ValueError("this rank sends no array, so it must give one as `like`")
    if len(forms) > 1:
        found = " and ".join(sorted(f"{dtype} in rows of {row}" for dtype, row in forms))
        raise ValueError(f"its arrays may differ only in their first axis, but have {found}")
    [(dtype, row)] = forms
    element = _element(dtype, row)
    return [*map(_bytes_of, parts)], element, lambda it: np.frombuffer(it, dtype).reshape(-1, *row)


def objects(sent: Iterable[object]) -> Encoded:
    try:
        return [pickle.dumps(it, pickle.HIGHEST_PROTOCOL) for it in sent], None, pickle.loads
    except Exception as cause:
        raise ValueError(f"cannot pickle the value: {cause!r}") from cause


def to_list(route: str, encoded: Encoded, *ranks: int) -> Call[list[Any]]:
    """A call whose result has a part of each rank, or none."""
    parts, element, decode = encoded
    return Call(route, _checked(ranks), parts, element, lambda got: [decode(it) for _, it in got])


def to_one(route: str, encoded: Encoded, *ranks: int) -> Call[Any]:
    """A call whose result is one part, or `None`."""
    parts, element, decode = encoded
    return Call(
        route, _checked(ranks), parts, element, lambda got: decode(got[0][1]) if got else None
    )


def gather(encoded: Encoded, root: int) -> Call[list[Any] | None]:
    call = to_list("gather", encoded, root)
    return Call(
        call.route, call.ranks, call.parts, call.element, lambda it: call.finish(it) or None
    )


def sparse(
    sent: Addressed[Any], encode: Callable[[list[Any]], Encoded]
) -> Call[list[tuple[int, Any]]]:
    pairs = list(sent.items() if isinstance(sent, Mapping) else sent)
    parts, element, decode = encode([part for _, part in pairs])
    ranks = _checked(rank for rank, _ in pairs)
    return Call("sparse", ranks, parts, element, lambda got: [(r, decode(it)) for r, it in got])


def _checked(ranks: Iterable[int]) -> list[int]:
    """The native module would raise for any other before it knows which call to fail."""
    numbers = [operator.index(it) for it in ranks]
    for number in numbers:
        if abs(number) >= 1 << 63:
            raise ValueError(f"there is no rank {number}")
    return numbers
