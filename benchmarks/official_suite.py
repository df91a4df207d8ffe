"""Generate an official conformance suite, and have Arm's harness judge tosapy on it.

The harness runs once for each operator. A run that was stopped resumes where it left off.
"""

from __future__ import annotations

import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import arm_tools
import click


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("version", type=click.Choice(["1.0.2", "1.1.0-draft"]))
@click.argument("suite", type=click.Path(path_type=Path))
@click.argument("generator_flags", nargs=-1)
def main(version: str, suite: Path, generator_flags: tuple[str, ...]) -> None:
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    if not suite.exists():
        arm_tools.generate(suite, version, *generator_flags)

    def judge(operator: Path) -> tuple[Counter[str], list[str]]:
        results = suite / f"{operator.name}.xml"
        if not results.exists():
            arm_tools.harness([operator], results, "tosapy.conformance.sut")
        counts, failures = arm_tools.verdicts(results)
        click.echo("\n".join([f"{operator.name}: {dict(counts)}", *failures]))
        return counts, failures

    # The convolutions go last: Arm's precise mode spends most of the time on them.
    operators = sorted(suite.glob("operators/*/*"), key=lambda path: ("conv" in path.name, path))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        total = sum((counts for counts, _ in threads.map(judge, operators)), Counter[str]())
    click.echo(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    sys.exit(0 if total["passed"] == total.total() > 0 else 1)


if __name__ == "__main__":
    main()
