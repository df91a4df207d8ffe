"""The functions and variables of a module, and what one function reaches."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...errors import UnsupportedError, suggestion
from ...limits import Limits, format_bytes, past_limit
from .scanner import Scanner
from .syntax import Attributes, Operation, RegionSyntax

# Of the library of `mlir-runner`: its printers and its timers.
_RUNNER_FUNCTION = re.compile(
    r"(?:_mlir_ciface_)?(?:printMemref(?!Shape)\w*|print(?:[FIU]\d+|Newline|Flops)|rtclock|nanoTime)"
)
_BYTES_PER_OPERATOR = 8192  # of a loaded and validated graph, with room to spare


@dataclass
class Module:
    """A name may have several definitions, as in LLVM's test files. Only its use is an error."""

    scanner: Scanner
    attributes: Attributes
    functions: dict[str, list[Operation]] = field(default_factory=lambda: defaultdict(list))
    variables: dict[str, list[Operation]] = field(default_factory=lambda: defaultdict(list))

    def symbol(self, operation: Operation, *keys: str) -> str:
        for key in keys:
            name = operation.attributes.get(key)
            if isinstance(name, (str, bytes)):
                return name if isinstance(name, str) else name.decode(errors="replace")
        raise self.scanner.error(f"{operation.name} needs the attribute {keys[0]}", operation.at)

    def only(self, name: str, definitions: Sequence[Operation]) -> Operation:
        if len(definitions) > 1:
            first, second = definitions[:2]
            raise self.scanner.error(f"@{name} is defined on line {first.line} too", second.at)
        return definitions[0]

    def calls_the_runner(self, call: Operation) -> bool:
        name = self.symbol(call, "callee")
        is_defined = any(map(has_body, self.functions.get(name, ())))
        return not is_defined and _RUNNER_FUNCTION.fullmatch(name) is not None

    def callee(self, call: Operation) -> Operation:
        name = self.symbol(call, "callee")
        if name not in self.functions:
            hint = suggestion(name, self.functions)
            raise self.scanner.error(f"there is no function @{name}{hint}", call.at)
        function = self.only(name, self.functions[name])
        if not has_body(function):
            raise self.scanner.unsupported(f"@{name} has no body in this file", call.at)
        return function


def has_body(function: Operation) -> bool:
    return len(function.regions) == 1 and bool(function.regions[0].operations)


def refuse_foreign_operations(region: RegionSyntax, scanner: Scanner) -> None:
    if region.operations and (last := region.operations[-1]).is_foreign:
        raise scanner.unsupported(
            f"{last.name} is not a TOSA operation; lower the model to TOSA alone", last.at
        )


class CallGraph:
    """The operations that a function reaches, each once, however often it will be inlined."""

    def __init__(self, module: Module, entry: Operation, limits: Limits) -> None:
        self.module = module
        self.operations: list[Operation] = []
        self._sizes: dict[Operation, tuple[int, int] | None] = {}  # None while it is visited
        count, _ = self._function(entry, entry, depth=0)
        needed = (count - len(self.operations)) * _BYTES_PER_OPERATOR
        if needed > limits.memory:
            raise past_limit(
                "memory",
                f"inlining the calls would take {format_bytes(needed)}, "
                f"past the limit of {format_bytes(limits.memory)}",
            )

    def _function(self, function: Operation, call: Operation, depth: int) -> tuple[int, int]:
        if function not in self._sizes:
            self._sizes[function] = None
            self._sizes[function] = self._region(function.regions[0], depth)
        if (size := self._sizes[function]) is None:
            name = self.module.symbol(function, "sym_name")
            place = self.module.scanner.place(call.at)
            raise UnsupportedError(f"{place}: @{name} calls itself, which TOSA cannot")
        return size

    def _region(self, region: RegionSyntax, depth: int) -> tuple[int, int]:
        """How many operations it comes to, and how deep they nest below it."""
        scanner = self.module.scanner
        refuse_foreign_operations(region, scanner)
        self.operations += region.operations
        count, below = len(region.operations), 0
        for operation in region.operations:
            is_call = operation.name == "func.call" and not self.module.calls_the_runner(operation)
            if not (is_call or operation.regions):
                continue
            if depth >= scanner.nesting:
                raise scanner.too_deep("calls and control flow", operation.at)
            if is_call:
                sizes = [self._function(self.module.callee(operation), operation, depth + 1)]
            else:
                sizes = [self._region(inner, depth + 1) for inner in operation.regions]
            count += sum(size for size, _ in sizes)
            below = max(below, 1 + max(deepest for _, deepest in sizes))
            if depth + below > scanner.nesting:
                raise scanner.too_deep("calls and control flow", operation.at)
        return count, below
