"""Joining, forking and exiting."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from jobs import DEADLINE, fails, on_ranks, run_script
from numpy.testing import assert_array_equal

import rondel

ROOT = Path(__file__).parents[2]
SAMPLES = re.findall("```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)


@on_ranks(2)
def test_a_process_joins_further_jobs_through_an_exchange(comm):
    assert rondel.init() is comm
    descriptors = len(os.listdir("/proc/self/fd"))
    for _ in range(3):
        flipped = 1 - comm.rank
        with rondel.join(flipped, 2, lambda entry: comm.allgather_object(entry)[::-1]) as other:
            assert other.allgather_object(comm.rank) == [1, 0]
        with fails("ShutDown"):
            other.barrier()
    del other
    assert len(os.listdir("/proc/self/fd")) == descriptors


@on_ranks(1, enter=contextlib.nullcontext)
def test_what_an_exchange_raises_is_the_cause_of_the_error(_):
    with pytest.raises(rondel.Error, match="the exchange failed: KeyError") as caught:
        rondel.join(0, 2, {}.__getitem__)
    assert isinstance(caught.value.__cause__, KeyError)
    with pytest.raises(SystemExit):
        rondel.join(0, 2, sys.exit)
    os.environ["RONDEL_PROGRESS"] = "nonsense"
    with fails("Setting", "RONDEL_PROGRESS"):
        rondel.init()


@on_ranks(2)
def test_a_forked_child_gets_errors_and_leaves_its_parent_alone(comm):
    if comm.rank == 1:
        comm.recv(bytearray(), 0)
    request = comm.iallreduce(np.ones(500_000))
    if comm.rank == 0:
        if (child := os.fork()) == 0:
            status = 1
            try:
                for call in comm.barrier, request.wait, comm.dup, comm.finalize:
                    with fails("Forked"):
                        call()
                status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        comm.send(b"", 1)
    assert_array_equal(request.wait(), 2)


def test_a_child_that_exits_normally_leaves_its_parent_alone():
    source = """
        import os, sys, numpy as np, rondel
        comm = rondel.init()
        comm.iallreduce(np.ones(500_000))
        request = comm.iallreduce(np.ones(500_000))
        with comm:
            if os.fork() == 0:
                sys.exit()
            print(os.wait()[1], request.wait()[-1])
    """
    assert [it[:2] for it in run_script(source, 2)] == [(0, "0 2.0\n")] * 2


def test_an_exit_with_calls_pending_still_delivers_their_data():
    source = """
        import time, numpy as np, rondel
        comm = rondel.init()
        if comm.rank == 0:
            comm.ibcast(np.arange(2e6))
            kept = comm.iallreduce(np.ones(2_000_000))
        else:
            time.sleep(1)
            print(comm.bcast(np.zeros(2_000_000))[-1], comm.allreduce(np.ones(2_000_000)).min())
    """
    assert run_script(source, 2) == [(0, "", ""), (0, "1999999.0 2.0\n", "")]


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_exit_does_not_hang_on_calls_that_can_never_end(ranks):
    source = """
        import threading, time, numpy as np, rondel
        comm = rondel.init()
        comm.irecv(np.ones(9), comm.rank)
        comm.isend(np.ones(900_000), comm.rank, tag=1)
        other = (comm.rank + 1) % comm.ranks
        threading.Thread(target=comm.recv, args=(np.ones(9), other, 2), daemon=True).start()
        time.sleep(0.1)
    """
    for status, _, errors in run_script(source, ranks):
        assert status == 0, errors
        assert "recv from rank" in errors


@pytest.mark.parametrize("ending", ["raise ValueError", "sys.exit(1)"])
def test_a_rank_that_fails_does_not_wait_for_its_calls(ending):
    source = f"""
        import os, sys, time, numpy as np, rondel
        comm = rondel.init()
        pid = comm.bcast_object(os.getpid())
        if comm.rank == 0:
            request = comm.iallreduce(np.ones(500_000))
            {ending}
        while os.path.exists(f"/proc/{{pid}}"):
            time.sleep(0.01)
        try:
            comm.allreduce(np.ones(500_000))
        except rondel.Error as error:
            print(error.kind, error.ranks)
    """
    assert [it[:2] for it in run_script(source, 2)] == [(1, ""), (0, "PeerLeft (0,)\n")]


@pytest.mark.parametrize("launcher", ["torchrun", "ompi", "mpich"])
def test_the_manuals_sample_runs_under_each_launcher(launcher, tmp_path):
    (script := tmp_path / "sample.py").write_text(SAMPLES[0])
    if launcher == "torchrun":
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", script]
    else:
        command = [ROOT / "benches/yardstick/peer", "run", launcher, "2", sys.executable, script]
    output = subprocess.check_output(command, text=True, timeout=DEADLINE, stdin=subprocess.DEVNULL)
    assert output.count("of 2: 2.0") == 2, output


@on_ranks(2)
def test_the_manuals_other_samples_run(comm):
    assert len(SAMPLES) > 1
    for sample in SAMPLES[1:]:
        exec(sample, {"np": np, "rondel": rondel, "comm": comm})
