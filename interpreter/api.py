"""The embedded interpreter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..schema.errors import UnpredictableError
from ..schema.graph.graph import Graph
from ..schema.limits import Limits
from ..schema.numerics.dtypes import Array
from .engine import Engine, Settings
from .runtime.custom import CustomOps


class Interpreter:
    """Validates a graph once, and runs it any number of times.

    `level` is "none" or "8k". `precise` keeps every float in fp64. `fast=False` turns fusion off,
    which changes no result. `custom_ops` maps the name of a CUSTOM operator, or (domain, name), to
    `function(inputs, implementation_attrs)`.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        level: str = "none",
        precise: bool = False,
        fast: bool = True,
        custom_ops: CustomOps | None = None,
        limits: Limits | None = None,
    ) -> None:
        settings = Settings(level, precise, fast=fast, custom_ops=custom_ops, limits=limits)
        self._engine = Engine(graph, settings)
        self._engine.check_supported()

    def run(
        self,
        inputs: Mapping[str, Any] | Sequence[Any] = (),
        outputs: Sequence[str] | None = None,
        *,
        keep_going: bool = False,
    ) -> dict[str, Array]:
        """The graph's outputs by name, or the tensors of the main block that `outputs` names.

        With `keep_going`, a failed REQUIRE does not stop the run: the `UnpredictableError` comes at
        the end, with every violation and with the wrapped results as its `outputs`.
        """
        aliases = self._engine.graph.aliases
        asked = {aliases[name]: name for name in outputs or () if name in aliases}
        wanted = [aliases.get(name, name) for name in outputs or ()] if asked else outputs
        ran = self._engine.run(inputs, wanted, keep_going=keep_going)
        for own, alias in asked.items():
            ran.outputs[alias] = (
                ran.outputs[own] if own in (outputs or ()) else ran.outputs.pop(own)
            )
        if ran.violations:
            error = UnpredictableError(ran.violations)
            error.outputs = ran.outputs
            raise error
        return ran.outputs

    @property
    def variables(self) -> dict[str, Array]:
        """Copies of the variables that have a value, by tensor name."""
        return self._engine.variables()

    def set_variables(self, values: Mapping[str, Any]) -> None:
        self._engine.set_variables(values)

    def reset(self) -> None:
        """Give every variable its initial value again."""
        self._engine.reset()
