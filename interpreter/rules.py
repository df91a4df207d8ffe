"""Named rules. A rule's name appears in its check, its message and a test that triggers it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from ..schema.errors import InputError, Violation
from ..schema.graph.nodes import Node
from ..schema.spec.versions import NEWEST, OLDEST, Version

ERROR_IF, REQUIRE, LEVEL_CHECK = "ERROR_IF", "REQUIRE", "LEVEL_CHECK"
OUTSIDE = "OUTSIDE"  # the specification: such a graph runs, and `check` lists it


class Rule(NamedTuple):
    name: str
    kind: str
    text: str
    since: Version = OLDEST
    until: Version = NEWEST

    def applies_to(self, version: Version) -> bool:
        return self.since <= version <= self.until

    def __call__(self, found: str, tensor: str | None = None) -> Fault:
        return Fault(self, found, tensor)


class Fault(NamedTuple):
    """A broken rule, before it is tied to a node."""

    rule: Rule
    found: str
    tensor: str | None = None

    def at(self, node: Node | None) -> Violation:
        found = self.found
        if self.rule.kind == OUTSIDE:
            found += ", which is outside the specification"
        message = f"{node.label}: {found}" if node else found
        op = node.written.op if node else None
        return Violation(self.rule.name, self.rule.kind, message, op, self.tensor)


Faults: TypeAlias = Iterator[Fault]

RULES: dict[str, Rule] = {}
OUTSIDE_RULES: dict[str, Rule] = {}


def _register(rule: Rule) -> Rule:
    if RULES.setdefault(rule.name, rule) is not rule:
        raise AssertionError(f"the rule {rule.name} is defined twice")
    return rule


def error_if(name: str, text: str, since: Version = OLDEST, until: Version = NEWEST) -> Rule:
    return _register(Rule(name, ERROR_IF, text, since, until))


def require(name: str, text: str, since: Version = OLDEST, until: Version = NEWEST) -> Rule:
    return _register(Rule(name, REQUIRE, text, since, until))


def outside(name: str, text: str, since: Version = OLDEST) -> Rule:
    """Something that real files hold, and that has one clear meaning."""
    return OUTSIDE_RULES.setdefault(name, Rule(name, OUTSIDE, text, since))


def _level_check(name: str, text: str, since: Version = OLDEST) -> Rule:
    return _register(Rule(name, LEVEL_CHECK, text, since))


MAX_RANK = _level_check("max_rank", "A tensor's rank is within the level")
MAX_KERNEL = _level_check("max_kernel", "Kernel extents and padding are within the level")
MAX_STRIDE = _level_check("max_stride", "Strides are within the level")
MAX_SCALE = _level_check("max_scale", "The scale of RESIZE is within the level")
MAX_BYTES = _level_check("max_tensor_size", "A tensor's bytes are within the level", Version.V0_70)
MAX_LIST = _level_check("max_tensor_list_size", "Operand lists are within the level", Version.V1_0)
MAX_SHAPE = _level_check("max_shape_length", "Shape values are within the level", Version.V1_1)

# What a level limits: the rule, what was measured, and its value.
Measures: TypeAlias = Iterator[tuple[Rule, str, float]]


class Level(NamedTuple):
    name: str
    max_log2_size: int
    max_nesting: int
    limits: dict[Rule, int]

    def limit(self, rule: Rule, version: Version) -> int:
        if rule is MAX_SCALE and self.name == "8k" and version < Version.V0_80:
            return 64
        if rule is MAX_BYTES and version < Version.V1_0:  # sizes were unsigned
            return 2 * self.limits[rule] + 1
        return self.limits[rule]


def _level(name: str, log2_size: int, nesting: int, *limits: int) -> Level:
    rules = (MAX_RANK, MAX_KERNEL, MAX_STRIDE, MAX_SCALE, MAX_LIST, MAX_SHAPE, MAX_BYTES)
    by_rule = dict(zip(rules, (*limits, (1 << log2_size) - 1), strict=True))
    return Level(name, log2_size, nesting, by_rule)


LEVELS = {
    "none": _level("none", 63, 256, 32, (1 << 31) - 1, (1 << 31) - 1, 2048, 256, 64),
    "8k": _level("8k", 31, 6, 6, 8192, 8192, 256, 64, 16),
}


def level_named(name: str) -> Level:
    key = {"eightk": "8k"}.get(name.lower(), name.lower())
    if key not in LEVELS:
        raise InputError(f"unknown level {name!r}; choose from {', '.join(LEVELS)}")
    return LEVELS[key]
