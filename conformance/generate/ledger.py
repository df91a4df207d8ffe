"""The findings of one run of `fuzz`. Its workers share them through the folder that keeps them."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from ...interpreter.catalogue import record_of
from ...interpreter.engine import Engine
from ...interpreter.op import Kind
from ...schema.disk.files import file_errors, write_file
from ...schema.disk.guard import Guard
from ..cases.file_names import DESCRIPTOR
from ..verdicts import WRONG
from .shrinker import Failure, complaint

_OPERATORS_NAMED = 4


@dataclass(frozen=True)
class Finding:
    """Failures are one finding if they have one cause, and shrink to the same operators."""

    name: str
    cause: str | None
    complaint: str
    operators: list[str]
    type: str

    def explains(self, failure: Failure) -> bool:
        """Whether a failure is this one again, as far as can be told without shrinking it."""
        result, contained = failure.result, Counter(s.op for s in failure.program.all_steps())
        is_alike = (result.cause, complaint(result)) == (self.cause, self.complaint)
        return is_alike and self.cause != WRONG and Counter(self.operators) <= contained


def finding_of(failure: Failure) -> Finding:
    """Integer and float arithmetic go through different code, so the name tells them apart."""
    operators = [step.op for step in failure.program.all_steps()]
    words = [operator.lower() for operator in operators[:_OPERATORS_NAMED]]
    if len(operators) > _OPERATORS_NAMED:
        words.append(hashlib.sha256(" ".join(operators).encode()).hexdigest()[:6])
    nodes = [n for n in Engine(failure.graph, failure.settings).validation.nodes if n.inputs]
    moving = (Kind.DATA_LAYOUT, Kind.SCATTER_GATHER, Kind.CONTROL_FLOW, Kind.VARIABLE)
    types = [node.data_inputs[-1].dtype for node in nodes if record_of(node).kind not in moving]
    if types:
        words.append("float" if types[0].is_float else "int")
    result, first = failure.result, nodes[0].dtype if nodes else "unknown"
    name = "-".join([result.cause or "failed", *words])
    return Finding(name, result.cause, complaint(result), operators, str(first))


@dataclass(frozen=True)
class Ledger:
    """`scratch` lies in `folder`, and lasts as long as the run."""

    folder: Path
    scratch: Path
    guard: Guard
    overwrite: bool

    def findings(self) -> list[Finding]:
        notes = sorted(self.scratch.glob("*.json"))
        return [Finding(**json.loads(note.read_bytes())) for note in notes]

    def claim(self, finding: Finding) -> bool:
        """True for the one worker that is to write it. One from an earlier run is left alone."""
        with file_errors("write", self.scratch):
            try:
                (self.scratch / finding.name).mkdir()
            except FileExistsError:
                return False
        write_file(self.scratch / f"{finding.name}.json", json.dumps(asdict(finding)).encode())
        return self.overwrite or not (self.folder / finding.name).exists()

    def keep(self, finding: Finding, write: Callable[[Path], None]) -> None:
        """A new folder appears whole, since a worker may be ended at any moment.

        In one that exists, only the finding's own files are replaced.
        """
        target = self.folder / finding.name
        with file_errors("write", target):
            staging = Path(tempfile.mkdtemp(dir=self.scratch / finding.name), "new")
            write(staging)
            if not target.exists():
                staging.rename(target)
                return
            files = {file: self.guard.check(target / file.name) for file in staging.iterdir()}
            (target / DESCRIPTOR).unlink(missing_ok=True)  # it is no test until all are replaced
            for file in sorted(files, key=lambda file: file.name == DESCRIPTOR):
                file.replace(files[file])
