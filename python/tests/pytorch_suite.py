"""Runs PyTorch's own `distributed_test.py` on rondel and on Gloo, and prints the counts.

    python python/tests/pytorch_suite.py [PATTERN]

It fails if a test fails on rondel, if one is skipped for a reason that is not listed here, or if
Gloo passes one that rondel skips for anything but a known lack.
"""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from pathlib import Path
from unittest import mock

BACKENDS = ("rondel", "gloo")
# With fewer, it skips the tests of subgroups.
RANKS = 8
# The tests often sleep, so several run at once.
SHARDS = 2

# PyTorch skips these by the backend's name alone. They are run on rondel all the same.
LIFTED = "to be one of .*gloo|Only MPI|get_future is only|Only (Nccl & )?[Gg]loo backend|^GLOO"

# Those that rondel cannot pass, by their names.
UNFIT = {
    "rondel has no recv from any source": "_any_source",
    "expects the text of Gloo's errors": (
        "barrier_timeout_(full_)?group|monitored_barrier_(gloo|failure_order|wait_all_ranks)"
    ),
    'expects a name where PyTorch logs "custom"': "test_ddp_logging_data_cpu",
}

# The other kinds of skip, by PyTorch's reasons.
SKIPS = {
    "turned off by PyTorch as broken or flaky": "github.com|[Ff]lak|racy",
    "needs a GPU": "CUDA|NCCL|Nccl|'nccl'}$|exact world size of 4",
    "needs torchvision": "torchvision",
    "is only for MPI": "Only MPI",
}


def load_tests_for(backend):
    os.environ.update(BACKEND=backend, WORLD_SIZE=str(RANKS))
    from torch.testing._internal import common_distributed, common_utils

    for feature in "ddp", "subgroup", "plugin":
        common_distributed.DistTestCases.backend_feature[feature].add("rondel")
    if backend == "rondel":

        def skip_if(condition, reason):
            return unittest.skipIf(condition and not re.search(LIFTED, reason), reason)

        common_utils.skip_but_pass_in_sandcastle_if = skip_if
        common_utils.skip_but_pass_in_sandcastle = lambda reason: skip_if(True, reason)
    from torch.testing._internal.distributed import distributed_test as theirs

    class Suite(theirs.TestDistBackend, theirs.DistributedTest._DistTestBase):
        def setUp(self):
            for reason, names in UNFIT.items():
                if backend == "rondel" and re.search(names, self.id()):
                    self.skipTest(reason)
            super().setUp()
            # Importing PyTorch anew for each rank of each test would take an hour.
            self._start_processes(multiprocessing.get_context("fork").Process)

        def _test_accumulate_gradients_no_sync(self, *arguments, **options):
            # The group is made by now. The test builds its model only for names that it knows.
            with mock.patch.object(theirs, "BACKEND", "gloo"):
                super()._test_accumulate_gradients_no_sync(*arguments, **options)

    common_utils.SEED = 1234
    return unittest.defaultTestLoader.loadTestsFromTestCase(Suite)


def run_shard(backend, shard, pattern, path):
    tests = [it for it in load_tests_for(backend) if re.search(pattern, it.id())]
    outcomes = {}
    for test in tests[int(shard) :: SHARDS]:
        result = unittest.TestResult()
        test.run(result)
        failures = [("failed", text) for _, text in result.failures + result.errors]
        skips = [("skipped", reason) for _, reason in result.skipped]
        outcomes[test.id().rpartition(".")[2]] = [*failures, *skips, ("passed", "")][0]
    Path(path).write_text(json.dumps(outcomes))


def run_all(pattern):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    outcomes = {backend: {} for backend in BACKENDS}
    with tempfile.TemporaryDirectory() as folder:
        shards = []
        for backend in BACKENDS:
            for shard in range(SHARDS):
                path = Path(folder, f"{backend}-{shard}")
                command = [sys.executable, __file__, "--shard", backend, str(shard), pattern, path]
                with path.with_suffix(".log").open("w") as log:
                    process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
                shards.append((backend, path, process))
        for backend, path, process in shards:
            if process.wait() != 0:
                sys.exit(path.with_suffix(".log").read_text())
            outcomes[backend] |= json.loads(path.read_text())
    return outcomes


def row_of(outcome, reason):
    if outcome != "skipped":
        return outcome
    kinds = [kind for kind, words in SKIPS.items() if re.search(words, reason)]
    return f"skipped: {reason if reason in UNFIT or not kinds else kinds[0]}"


def report(outcomes):
    """Returns what is wrong."""
    rows = {it: {name: row_of(*how) for name, how in outcomes[it].items()} for it in BACKENDS}
    counts = [Counter(rows[it].values()) for it in BACKENDS]
    print(f"{'':<56}" + "".join(f"{it:>8}" for it in BACKENDS))
    for row in sorted({"passed", "failed"}.union(*counts)):
        print(f"{row:<56}" + "".join(f"{it[row]:>8}" for it in counts))
    faults = [] if counts[0]["passed"] else ["no test passed"]
    for name, row in rows["rondel"].items():
        kind, reason = row.removeprefix("skipped: "), outcomes["rondel"][name][1]
        is_excused = kind in UNFIT or (kind in SKIPS and rows["gloo"][name] != "passed")
        if row != "passed" and not is_excused:
            faults.append(f"{name} {outcomes['rondel'][name][0]}: {reason}")
    return "\n".join(faults)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--shard"]:
        run_shard(*sys.argv[2:])
    else:
        sys.exit(report(run_all("".join(sys.argv[1:2]))) or 0)
