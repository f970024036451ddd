"""Errors. Each names the rank, the call and the cause."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Self


class ErrorKind(StrEnum):
    """What kind of thing went wrong. A kind equals its name."""

    Setting = "Setting"
    Startup = "Startup"
    Argument = "Argument"
    Algorithm = "Algorithm"
    Disagreement = "Disagreement"
    Panicked = "Panicked"
    Unpack = "Unpack"
    PeerFailed = "PeerFailed"
    TimedOut = "TimedOut"
    PeerLeft = "PeerLeft"
    Unreachable = "Unreachable"
    OutOfMemory = "OutOfMemory"
    Device = "Device"
    ShutDown = "ShutDown"
    Forked = "Forked"
    Revoked = "Revoked"


class Error(RuntimeError):
    """Why a call, or joining a job, failed.

    `ranks` are those that it is about, in ascending order and numbered as in the call's
    communicator: the two that disagree, those that held a call up, or the one that is gone.
    """

    __module__ = "rondel"

    def __init__(self, message: str, kind: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.kind = ErrorKind(kind)
        self.ranks = tuple(ranks)

    def __reduce__(self) -> tuple[type[Self], tuple[str, str, tuple[int, ...]]]:
        return type(self), (str(self), self.kind, self.ranks)
