import itertools
import socket
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from graphs import addition
from material import ROOT, SCRIPTS

import tosapy
from tosapy.conformance.backends.target import Target
from tosapy.conformance.batch.jobs import Job, Task
from tosapy.conformance.batch.runner import Batch
from tosapy.conformance.batch.work import Work
from tosapy.conformance.batch.worker import run_job
from tosapy.conformance.options import BatchOptions
from tosapy.schema.disk.guard import Guard


@pytest.fixture
def cluster(tmp_path, request):
    """Its address, its workers and its scheduler, which a parameter may start another way."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, local = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    local += ["--dashboard-address", "127.0.0.1:0"]
    commands = [
        ["scheduler", "--port", str(port)],
        *[["worker", address, "--nthreads", "1", "--no-nanny"]] * 2,
    ]
    programs = [getattr(request, "param", [SCRIPTS / "dask"]), *[[SCRIPTS / "dask"]] * 2]
    pairs = zip(programs, commands, strict=True)
    processes = [subprocess.Popen([*dask, *words, *local], cwd=tmp_path) for dask, words in pairs]
    try:
        import distributed

        with distributed.Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:], processes[0]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_that_loses_a_worker_gives_the_local_verdicts(cluster, corpus):
    address, workers, _ = cluster

    def kill_midway(done, total):
        if done == total // 3:
            workers[0].kill()

    suite = corpus / "tosa-1.0"
    reports = tosapy.conform(suite, scheduler=address, progress=kill_midway), tosapy.conform(suite)
    remote, local = ([(r.name, r.verdict, r.reason) for r in report.tests] for report in reports)
    assert workers[0].poll() is not None
    assert remote == local


def test_an_endless_batch_a_missing_back_end_and_no_workers(cluster, tmp_path, monkeypatch):
    address, workers, _ = cluster
    test = addition().write_test(tmp_path / "test", np.array([11, 22], np.int32))
    jobs = (Job(f"{n:09}", str(test), "") for n in itertools.count())
    batch = Batch(BatchOptions(scheduler=address), Target(), Guard(), [], [])
    report = batch.finish(Work(partial(run_job, Task()), Target()), jobs, seconds=2)
    assert [int(record.name) for record in report.tests] == list(range(len(report.tests)))
    assert report.summary["passed"] == len(report.tests) > 0
    with pytest.raises(tosapy.InputError, match="on a worker of the cluster: unknown back end"):
        tosapy.conform(test, backend="absent", scheduler=address)
    for worker in workers:
        worker.kill()
        worker.wait()
    monkeypatch.setattr("tosapy.conformance.batch.cluster._SECONDS_FOR_A_WORKER", 1)
    with pytest.raises(tosapy.InputError, match="has no workers"):
        tosapy.conform(ROOT / "examples", scheduler=address)


def test_workers_of_a_cluster_share_the_findings_of_fuzz(cluster, tmp_path):
    backend = ROOT / "tests" / "support" / "planted.py"
    choices = {"operators": ["INTDIV"], "size": "1-2", "scheduler": cluster[0]}
    report = tosapy.fuzz(tmp_path / "out", backend=backend, count=10, **choices)
    assert len(report.tests) == 10 and report.summary["failed"] > 1
    assert [path.name for path in (tmp_path / "out").glob("*-*")] == ["wrong-intdiv-int"]


def test_a_lost_scheduler_leaves_the_run_incomplete_and_fails_no_test(cluster, tmp_path):
    address, _, scheduler = cluster
    suite, slow, path = tmp_path / "suite", tmp_path / "slow.py", tmp_path / "report.json"
    tosapy.generate(suite, count=48, operators=["ABS"], size=1)
    slow.write_text(
        "import time, tosapy\n"
        "def prepare(graph):\n"
        "    time.sleep(0.05)\n"
        "    return tosapy.Interpreter(graph).run\n"
    )

    def kill(done, total):
        scheduler.kill()

    report = tosapy.conform(suite, backend=slow, scheduler=address, progress=kill, json=path)
    assert (report.complete, report.summary["failed"]) == (False, 0)
    assert tosapy.conform(suite, backend=slow, resume=path).summary["passed"] == 48


WITHOUT_TOSAPY = "import sys; sys.modules['tosapy'] = None; from dask.__main__ import main; main()"


@pytest.mark.parametrize("cluster", [[sys.executable, "-c", WITHOUT_TOSAPY]], indirect=True)
def test_a_scheduler_without_tosapy_is_a_setup_error(cluster):
    with pytest.raises(tosapy.InputError, match="its scheduler and each worker must have"):
        tosapy.conform(ROOT / "examples", scheduler=cluster[0])
