"""`--through`: sending graphs through a command that rewrites MLIR, and judging what it prints."""

from __future__ import annotations

import hashlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...interpreter.catalogue import record_of
from ...interpreter.editing.export import mlir_text
from ...interpreter.engine import Engine
from ...interpreter.op import Domain, Kind
from ...interpreter.validation.graph import CheckedBlock, Validation
from ...schema.errors import (
    IllegalGraphError,
    InputError,
    TosaError,
    UnpredictableError,
    UnsupportedError,
)
from ...schema.formats.load_save import load
from ...schema.graph.blocks import TO_THE_END, Tensor
from ...schema.graph.graph import Graph
from ...schema.graph.nodes import Literal
from ...schema.graph.views import as_json
from ...schema.numerics.dtypes import Array
from ..backends.target import Target
from ..backends.termination import Implementation, Rewrite
from ..backends.tools import in_one_module, with_prefix
from ..cases.loaded import settings_of
from ..judging.result import Result
from ..options import RunOptions
from ..verdicts import FAILED, GUILTY, ILLEGAL, REFUSED, UNCHANGED, UNCHECKED, UNREADABLE
from .refinement import Effort, Refinement

_EMPTY = "func.func @main(%x: tensor<1xi32>) -> tensor<1xi32> {\n  return %x : tensor<1xi32>\n}\n"
_PREFIX = "tosapy{}."
# A function of a batch, as MLIR prints it.
_PRINTED = re.compile(r"^  func\.func @(tosapy\d+\.)main\(.*?^  \}[^\n]*\n", re.M | re.S)


@dataclass(frozen=True)
class Through:
    """A command that is ready to run, and how its graphs are compared with ours."""

    implementation: Implementation
    command: Sequence[str]
    options: RunOptions
    effort: Effort
    seed: int = 0
    sizes: Sequence[int] = ()
    within: Domain | None = None

    def printed(self, text: str) -> str | Result:
        """What the command prints for some MLIR, or how it fails."""
        with tempfile.TemporaryDirectory(prefix="tosapy-") as folder:
            request = Rewrite(self.command, Path(folder, "before.mlir"), Path(folder, "after.mlir"))
            request.before.write_text(text, encoding="utf-8")
            ended = self.implementation.run(request)
            if ended.status == 0:
                return request.after.read_text("utf-8", "replace")
        reason = ended.explained(f"the implementation {ended.account}").replace(folder, "")
        return Result(FAILED, reason, cause=ended.cause if ended.status is None else REFUSED)

    def fails_on_any(self, graphs: Iterable[Graph]) -> bool:
        """Whether one of some functions may be why the command failed on them all."""
        try:
            return any(isinstance(self.printed(mlir_text(graph)), Result) for graph in graphs)
        except TosaError:  # such as a function that is meant to be invalid
            return True

    def printed_together(self, graphs: Sequence[Graph]) -> list[str | Result]:
        """As `printed` for each, but from one call. If that fails, each half gets its own."""
        if len(graphs) <= 1:
            return [self.printed(mlir_text(graph)) for graph in graphs]
        prefixes = list(map(_PREFIX.format, range(len(graphs))))
        whole = self.printed(
            in_one_module(list(map(with_prefix, map(mlir_text, graphs), prefixes)))
        )
        if isinstance(whole, Result) or not all(f"{prefix}main" in whole for prefix in prefixes):
            half = len(graphs) // 2
            return self.printed_together(graphs[:half]) + self.printed_together(graphs[half:])
        # Each keeps what the functions share, but need not parse the others.
        functions = {match[1]: match for match in _PRINTED.finditer(whole)}
        start = min((match.start() for match in functions.values()), default=0)
        head, rest = whole[:start], _PRINTED.sub("", whole[start:])
        variables = "".join(re.findall(r"(?m)^  tosa\.variable @tosapy.*\n", rest))
        head, rest = head + variables, re.sub(r"(?m)^  tosa\.variable @tosapy.*\n", "", rest)
        own = {prefix: match[0] for prefix, match in functions.items()}
        return [(head + own.get(prefix, "") + rest).replace(prefix, "") for prefix in prefixes]

    def trial(self, graph: Graph, inputs: Mapping[str, Array] | None) -> Result:
        """The verdict on a graph that goes through alone."""
        return self.judged(graph, self.printed(mlir_text(graph)), inputs)

    def judged(
        self,
        graph: Graph,
        after: str | Result,
        inputs: Mapping[str, Array] | None,
        function: str = "main",
    ) -> Result:
        """The verdict on what became of a legal graph. Its own `inputs` are tried first."""
        if isinstance(after, Result):
            return after
        settings = settings_of(self.options)
        first = Engine(graph, settings)
        try:
            second = Engine(
                load(after.encode(), function=function, limits=self.options.limits), settings
            )
            second.check_supported()
            if fingerprint(first.validation) == fingerprint(second.validation):
                return Result(UNCHECKED, UNCHANGED)
            pair = Refinement(
                first, second, self.options, sizes=self.sizes, within=self.within, in_order=True
            )
        except UnsupportedError as error:
            return Result(UNCHECKED, f"tosapy cannot run what the command printed: {error}")
        except (IllegalGraphError, UnpredictableError) as error:
            return Result(FAILED, f"the command printed an {error}", cause=ILLEGAL)
        except TosaError as error:
            problem = str(error) if after.strip() else "it printed nothing"
            return Result(
                FAILED, f"what the command printed is no such graph: {problem}", cause=UNREADABLE
            )
        try:
            return pair.check(self.effort, self.seed, None if inputs is None else dict(inputs))
        except TosaError as error:
            return Result(UNCHECKED, f"the first graph gave no result on any input: {error}")

    def with_guilty_pass(
        self, graph: Graph, result: Result, text: str = "", function: str = "main"
    ) -> Result:
        """A failure, with the first pass after which it shows. The graph may have a `text`."""
        for name, command in _shorter_commands(self.command):
            after = replace(self, command=command).printed(text or mlir_text(graph))
            if self.judged(graph, after, result.inputs or None, function).cause == result.cause:
                return replace(result, reason=f"{result.reason}\n{GUILTY}{name}")
        return result


def check_command(target: Target) -> None:
    """Refuse a command that fails on a graph without operators, as one with a misspelt flag does.

    Otherwise each test would be a finding, and that report would excuse the command from then on.
    """
    with target.open() as implementation:
        printed = Through(implementation, target.command, RunOptions(), Effort()).printed(_EMPTY)
    if isinstance(printed, Result):
        raise InputError(
            f"the command of --through fails even on an empty function: {printed.reason}"
        )


def _shorter_commands(command: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each pass of a command that has several, and the command up to that pass."""
    for at, word in enumerate(command):
        if re.match(r"--?(pass-pipeline|p)=", word):
            # A name that opens no bracket is a pass, and may have options in braces.
            passes = list(re.finditer(r"(?<=[(,])\s*([\w.-]+)(\{[^}]*\})?(?=\s*[,)])", word))
            for match in passes if len(passes) > 1 else ():
                head = word[: match.end()]
                shorter = head + ")" * (head.count("(") - head.count(")"))
                yield match[1], [*command[:at], shorter, *command[at + 1 :]]
            return
    flags = [at for at, word in enumerate(command) if re.match(r"--?[a-z][\w-]{2}", word)]
    for last in flags if len(flags) > 1 else ():
        kept = [word for at, word in enumerate(command) if at <= last or at not in flags]
        yield command[last], kept


def fingerprint(validation: Validation) -> bytes:
    """Equal for graphs that differ only in names, order, copies, and dead or repeated operators."""

    def digest(*parts: object) -> bytes:
        return hashlib.sha256(repr(parts).encode()).digest()

    def stated(tensor: Tensor) -> tuple[object, ...]:
        value = tensor.decode().tobytes() if len(tensor.data) else None
        return tensor.dtype.name, tensor.shape, tensor.ranked, value

    def plain(name: str, value: object) -> object:
        if isinstance(value, Tensor):
            return value.variable, stated(value)
        called = (
            validation.graph.callable_blocks.get(value)
            if name.endswith("_graph") and isinstance(value, str)
            else None
        )
        return of_block(validation.blocks[called]) if called else as_json(value)

    def of_block(block: CheckedBlock) -> bytes:
        known = {tensor: digest(at, stated(tensor)) for at, tensor in enumerate(block.inputs)}
        effects = digest(list(known.values()))
        for node in block.nodes:
            record = record_of(node)
            operands = [
                t.value.tolist() if isinstance(t, Literal) else known.get(t) for t in node.inputs
            ]
            attributes = sorted(
                (name, plain(name, value))
                for name, value in node.attrs.items()
                if name != TO_THE_END
            )
            # A tensor that stands for a variable may carry its first value too.
            results = [
                stated(t)[: None if record.kind is Kind.CONSTANT else 3] for t in node.outputs
            ]
            own = digest(node.op, attributes, operands, results)
            if record.has_effects:
                own = effects = digest(effects, own)
            is_copy = record.kind is Kind.DATA_LAYOUT and len(node.inputs) == 1 and not node.attrs
            for at, tensor in enumerate(node.outputs):
                is_same = is_copy and stated(tensor)[:3] == stated(node.inputs[0])[:3]
                known[tensor] = known[node.inputs[0]] if is_same else digest(own, at)
        return digest(effects, [known.get(tensor) for tensor in block.outputs])

    return of_block(validation.main)
