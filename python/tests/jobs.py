"""Runs a test's body on a process for each rank."""

import contextlib
import functools
import gc
import importlib
import inspect
import itertools
import multiprocessing
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import traceback

import pytest

import rondel

DEADLINE = 120
TRANSPORTS = ("shm", "tcp")

os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", RONDEL_IFACE="lo")

# Ranks are forks of a process that has only imported these, which takes seconds.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    ["numpy", "pytest", "rondel", "torch._dynamo", "torch.distributed.fsdp"]
)


def variables_of_ranks(ranks, transport=None):
    """Those that `rondel run` sets."""
    job = {"RONDEL_JOB": secrets.token_hex(8), "RONDEL_RANKS": str(ranks)}
    if transport is not None:
        job["RONDEL_TRANSPORT"] = transport
    return [job | {"RONDEL_RANK": str(rank)} for rank in range(ranks)]


def _rank(module, name, enter, variables, arguments, pipe):
    os.environ.update(variables)
    try:
        with enter() as first:
            getattr(importlib.import_module(module), name).body(first, **arguments)
    except BaseException:
        pipe.send(traceback.format_exc())
    else:
        pipe.send("")


def on_ranks(*sizes, enter=rondel.init, killed=(), variables=lambda rank: {}, transports=(None,)):
    """The test gets what `enter` gives on each rank. The ranks that are `killed` never return."""

    def decorate(body):
        @functools.wraps(body)
        def test(**arguments):
            for ranks, transport in itertools.product(sizes, transports):
                with tempfile.TemporaryDirectory() as folder:
                    each = variables_of_ranks(ranks, transport)
                    each = [it | variables(r) | {"JOB_FOLDER": folder} for r, it in enumerate(each)]
                    _run(body, enter, each, arguments, killed)

        signature = inspect.signature(body)
        test.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        test.body = body
        return test

    return decorate


def _run(body, enter, variables, arguments, killed):
    deadline, ranks, reports = time.monotonic() + DEADLINE, [], []
    try:
        for own in variables:
            pipe, its_end = processes.Pipe(duplex=False)
            all_arguments = (body.__module__, body.__name__, enter, own, arguments, its_end)
            ranks.append((processes.Process(target=_rank, args=all_arguments), pipe))
            ranks[-1][0].start()
            its_end.close()
        for rank, (_, pipe) in enumerate(ranks):
            try:
                has_come = pipe.poll(max(0, deadline - time.monotonic()))
                report = pipe.recv() if has_come else "it hangs"
            except EOFError:
                report = "" if rank in killed else "it died"
            if report:
                reports.append(f"rank {rank} of {len(ranks)}: {report}")
    finally:
        for process, _ in ranks:
            process.kill()
            process.join()
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)


def run_script(source, ranks, transport=None):
    """Gives each rank's status, output and errors. For tests of how an interpreter ends."""
    command, pipe = [sys.executable, "-c", textwrap.dedent(source)], subprocess.PIPE
    started = [
        subprocess.Popen(command, env=os.environ | own, stdout=pipe, stderr=pipe, text=True)
        for own in variables_of_ranks(ranks, transport)
    ]
    try:
        texts = [it.communicate(timeout=DEADLINE) for it in started]
    finally:
        for process in started:
            process.kill()
    return [(it.returncode, *text) for it, text in zip(started, texts, strict=True)]


@contextlib.contextmanager
def fails(kind, text="", ranks=None):
    with pytest.raises(rondel.Error) as caught:
        yield
    error = caught.value
    assert error.kind == kind, (error.kind, error)
    assert text in str(error), error
    assert ranks is None or error.ranks == ranks, (error.ranks, error)


@contextlib.contextmanager
def interrupted():
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        yield


def signal_to(comm, peer):
    comm.send(b"", peer, tag=99)


def await_signal(comm, peer):
    comm.recv(bytearray(), peer, tag=99)


def until(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def die(after=0):
    """SIGKILL comes now, or in so many seconds."""
    kill = threading.Timer(after, os.kill, [os.getpid(), signal.SIGKILL])
    kill.start() if after else kill.run()


def resources():
    """This process's descriptors, threads and mappings of shared memory."""
    gc.collect()
    with open("/proc/self/maps") as maps:
        shared = sum(1 for line in maps if line.split()[1].endswith("s"))
    return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), shared
