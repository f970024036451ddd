"""Nonblocking collectives that run while you compute.

    import numpy as np
    import rondel

    with rondel.init() as comm:
        request = comm.iallreduce(np.ones(1000), rondel.Sum)
        ...  # compute
        totals = request.wait()

PyTorch needs no import of this package: see `rondel.torch`.
"""

from typing import Final

from rondel._comm import Comm, init, join
from rondel._errors import Error, ErrorKind
from rondel._native import Blocks, ExactSum, Operator, Persistent, Request, Schedule, schedule

Sum: Final = Operator.Sum
Product: Final = Operator.Product
Mean: Final = Operator.Mean
Min: Final = Operator.Min
Max: Final = Operator.Max
BitAnd: Final = Operator.BitAnd
BitOr: Final = Operator.BitOr
BitXor: Final = Operator.BitXor
LogicalAnd: Final = Operator.LogicalAnd
LogicalOr: Final = Operator.LogicalOr
LogicalXor: Final = Operator.LogicalXor
MinLoc: Final = Operator.MinLoc
MaxLoc: Final = Operator.MaxLoc

__all__ = [
    "BitAnd",
    "BitOr",
    "BitXor",
    "Blocks",
    "Comm",
    "Error",
    "ErrorKind",
    "ExactSum",
    "LogicalAnd",
    "LogicalOr",
    "LogicalXor",
    "Max",
    "MaxLoc",
    "Mean",
    "Min",
    "MinLoc",
    "Operator",
    "Persistent",
    "Product",
    "Request",
    "Schedule",
    "Sum",
    "init",
    "join",
    "schedule",
]
