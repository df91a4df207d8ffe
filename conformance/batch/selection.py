"""What a test is about, and whether the filters of a batch want it."""

from __future__ import annotations

from ...interpreter.engine import machine_limits
from ...interpreter.rules import LEVELS
from ...interpreter.validation.graph import validate
from ...interpreter.validation.targets import needs_of, spelled
from ...schema.graph.graph import Graph
from ...schema.limits import Limits
from ...schema.spec.signatures import SIGNATURES
from ...schema.written.blocks import CONSTANT_OPS
from ..cases.descriptor import ERROR, Case, strings
from .jobs import Filters


def subject(case: Case, graph: Graph | None) -> tuple[str, str]:
    """The operator under test and the type of its first operand, as far as they can be told."""
    stated = case.section("test_details").get("operator")
    operator = stated if isinstance(stated, str) else None
    if graph is None:
        return operator or "unknown", "unknown"
    everything = graph.main.operators
    working = [written for written in everything if written.op not in CONSTANT_OPS] or everything
    kinds = {written.op for written in working}
    if operator is None:
        operator = "network" if len(working) > 1 else next(iter(kinds), "unknown")
    tested = next((written for written in working if written.op == operator), None)
    names = (*tested.inputs, *tested.outputs) if tested else graph.main.inputs
    first = [operand for form in SIGNATURES.get(operator, ()) for operand in form.inputs[:1]]
    if first and first[0].type == "BOOL":  # a condition says nothing about the test
        names = names[1:]
    return operator, next((str(t.dtype) for t in graph.main.declared(names[:1])), "unknown")


def why_skipped(case: Case, graph: Graph | None, operator: str, filters: Filters) -> str:
    kind = "negative" if case.expected_status == ERROR else "positive"
    if filters.kind not in (None, kind):
        return f"a {kind} test"
    contained = {o.op for o in graph.main.operators if o.inputs} if graph else set()
    if filters.operators and {operator.upper(), *contained}.isdisjoint(filters.operators):
        return f"tests {operator}"
    if filters.tags and not set(filters.tags) & set(strings(case.stated, "tag")):
        return "lacks the tag"
    if not filters.profiles and filters.extensions is None:
        return ""
    profiles, extensions = _requirements(case, graph)
    if filters.profiles and not all(choice & set(filters.profiles) for choice in profiles):
        return "needs another profile"
    if filters.extensions is not None and (missing := extensions - set(filters.extensions)):
        return f"needs {', '.join(sorted(missing))}"
    return ""


def _requirements(case: Case, graph: Graph | None) -> tuple[set[frozenset[str]], set[str]]:
    """Choices of profile, each of which a target must meet, and the extensions."""
    stated = case.section("test_requirements")
    listed = strings(stated, "profiles_supported") or strings(case.stated, "profile")
    profiles = {frozenset(map(spelled, listed))} if listed else set()
    if stated or graph is None:
        return profiles, set(map(spelled, strings(stated, "extensions_required")))
    with machine_limits():
        needs = list(needs_of(validate(graph, LEVELS["none"], Limits())).values())
    extensions = {name for need in needs for name in need.extensions}
    return profiles or {need.profiles for need in needs}, extensions
