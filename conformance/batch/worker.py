"""Running one job to a record, and the process that does so for a pool."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...interpreter.engine import Settings
from ...schema.errors import TosaError
from ...schema.formats.load_save import load
from ...schema.graph.graph import Graph
from ...schema.limits import Limits
from ..backends.command import Implementation, from_command
from ..cases.descriptor import Case, open_case
from ..judging.mismatch import Tolerance
from ..judging.result import Result
from ..reports.records import Record
from ..runs.external import judge_implementation
from ..runs.single import Files, run_case
from ..verdicts import FAILED, SKIPPED
from .jobs import Job, Options
from .selection import subject, why_skipped


def run_job(job: Job, options: Options, implementation: Implementation | None) -> Record:
    """Never raises: one broken test must not end the batch."""
    started, about = time.perf_counter(), ("unknown", "unknown")
    try:
        case = open_case(job.path)
        graph, unreadable = _try_loading(case, options)
        about = subject(case, graph)
        if skip := job.skip or why_skipped(case, graph, about[0], options):
            result = Result(SKIPPED, skip)
        elif graph is None:
            result = Result(FAILED, unreadable)
        else:
            result = _run(job, case, graph, options, implementation)
    except TosaError as error:
        result = Result(SKIPPED, job.skip) if job.skip else Result(FAILED, str(error))
    except Exception:
        result = Result(FAILED, f"a bug in tosapy; please report it:\n{traceback.format_exc(-4)}")
    seconds = round(time.perf_counter() - started, 6)
    return Record(job.name, result.verdict, result.reason, seconds, *about)


def _try_loading(case: Case, options: Options) -> tuple[Graph | None, str]:
    try:
        return load(case.graph_file, version=options.version), ""
    except TosaError as error:
        return None, str(error)


def _run(
    job: Job, case: Case, graph: Graph, options: Options, implementation: Implementation | None
) -> Result:
    settings = Settings(options.level, fast=options.fast, limits=Limits(**options.limits))
    tolerance = Tolerance(options.rtol, options.atol)
    folder = None if options.output_dir is None else Path(options.output_dir, job.name)
    if implementation is None:
        return run_case(case, graph, settings, tolerance, Files(folder))
    return judge_implementation(implementation, case, graph, settings, tolerance, folder)


def serve() -> None:
    """Read options and then jobs, one JSON line each, and answer until the input ends."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a stray print must not pass for a reply

    def send(message: dict[str, Any]) -> None:
        print(json.dumps(message), file=replies, flush=True)

    # Leaving by an exception ends the command under test, and removes its scratch folder.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    options = Options(**json.loads(sys.stdin.readline()))
    implementation = None
    if options.command:
        implementation = from_command(
            options.command, options.timeout, lambda pid: send({"started": pid})
        )
    send({"ready": True})
    for line in sys.stdin:
        send(asdict(run_job(Job(**json.loads(line)), options, implementation)))
