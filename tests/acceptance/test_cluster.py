import socket
import subprocess

import pytest
from material import SCRIPTS

import tosapy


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
