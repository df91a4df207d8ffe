import itertools
import socket
import subprocess
from functools import partial

import numpy as np
import pytest
from graphs import addition
from material import ROOT, SCRIPTS

import tosapy
from tosapy.conformance.batch.jobs import Job, Options
from tosapy.conformance.batch.runner import run_batch
from tosapy.conformance.batch.work import Work
from tosapy.conformance.batch.worker import run_job


@pytest.fixture
def cluster(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, local = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    local += ["--dashboard-address", "127.0.0.1:0"]
    commands = [
        ["scheduler", "--port", str(port)],
        *[["worker", address, "--nthreads", "1", "--no-nanny"]] * 2,
    ]
    processes = [subprocess.Popen([SCRIPTS / "dask", *c, *local], cwd=tmp_path) for c in commands]
    try:
        import distributed

        with distributed.Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_that_loses_a_worker_gives_the_local_verdicts(cluster, corpus):
    address, workers = cluster

    def kill_midway(done, total):
        if done == total // 3:
            workers[0].kill()

    suite = corpus / "tosa-1.0"
    reports = tosapy.conform(suite, scheduler=address, progress=kill_midway), tosapy.conform(suite)
    remote, local = ([(r.name, r.verdict, r.reason) for r in report.tests] for report in reports)
    assert workers[0].poll() is not None
    assert remote == local


def test_an_endless_batch_a_missing_back_end_and_no_workers(cluster, tmp_path, monkeypatch):
    address, workers = cluster
    test = addition().write_test(tmp_path / "test", np.array([11, 22], np.int32))
    jobs = (Job(f"{n:09}", str(test), "") for n in itertools.count())
    report = run_batch(Work(partial(run_job, Options())), jobs, scheduler=address, seconds=2)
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
