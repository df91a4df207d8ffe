"""Which operators and types a generated test may use."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

from ....interpreter.validation.targets import parse_names
from ....schema.errors import InputError, suggestion
from ....schema.graph.blocks import CONSTANT_OPS
from ....schema.numerics import dtypes
from ....schema.numerics.dtypes import DType
from ....schema.spec.signatures import (
    EXTENSIONS,
    PROFILES,
    SIGNATURES,
    Operand,
    Signature,
    parse_rows,
)
from ....schema.spec.versions import Version, parse_version
from ...options import listed
from ..program import READ, WRITE
from ..values import Rng

DEFAULT_SIZE = (1, 30)
LARGEST_SIZE = 1000

VARIABLE = "VARIABLE"  # stands for a variable with its reads and writes
_VARIABLE_TYPES = (dtypes.INT8, dtypes.FP16, dtypes.FP32)
_CARRIED_TYPES = (*_VARIABLE_TYPES, dtypes.BOOL, dtypes.INT16, dtypes.INT32)

# A device refuses a whole graph for one operator that it lacks, which hides the rest. So each test
# uses only some extensions, and this is the chance of each.
_CHANCES = {
    "EXT-DOUBLEROUND": 0.6,
    "EXT-FFT": 0.5,
    "EXT-INT16": 0.3,
    "EXT-CONTROLFLOW": 0.25,
    "EXT-INT4": 0.25,
    "EXT-BF16": 0.2,
    "EXT-FP8E4M3": 0.12,
    "EXT-FP8E5M2": 0.12,
    "EXT-VARIABLE": 0.2,
    "EXT-INEXACTROUND": 0.08,
    "EXT-DYNAMIC": 0.08,
    "EXT-INT64": 0.25,
    "EXT-ARGMIN": 0.5,
}
# Of 1.1, these have no generator.
_LEFT_OUT = re.compile(r"EXT-MX.*|EXT-SHAPE|.*_BLOCK_SCALED|.*_ADAPTIVE|ROW_GATHER")
_PROFILE_WEIGHTS = {("PRO-INT",): 9, ("PRO-FP",): 6, PROFILES: 5}


@dataclass(frozen=True, eq=False)
class Form:
    """An operator with one row of its supported types. `main` is the operand that it works on."""

    op: str
    types: Mapping[str, DType]
    main: Operand
    dtype: DType
    result: DType
    profiles: frozenset[str]
    extensions: frozenset[str]

    def takes_rank(self, rank: int) -> bool:
        return self.main.min_rank <= rank <= self.main.max_rank


@dataclass(frozen=True)
class Scope:
    """The operators, types and sizes that tests may have. `operators` is empty if any will do."""

    operators: frozenset[str] = frozenset()
    profiles: frozenset[str] = frozenset(PROFILES)
    extensions: frozenset[str] = frozenset(EXTENSIONS)
    size: tuple[int, int] = DEFAULT_SIZE
    is_dynamic: bool = False
    version: Version = Version.V1_0

    @cached_property
    def forms(self) -> dict[str, list[Form]]:
        found: dict[str, list[Form]] = {}
        for form in _all_forms(self.version):
            is_offered = form.extensions <= self.extensions and form.profiles & self.profiles
            if is_offered and (not self.operators or form.op in self.operators):
                found.setdefault(form.op, []).append(form)
        return found

    @cached_property
    def forms_by_type(self) -> dict[DType, dict[str, list[Form]]]:
        found: dict[DType, dict[str, list[Form]]] = {}
        for op, forms in self.forms.items():
            for form in forms:
                found.setdefault(form.dtype, {}).setdefault(op, []).append(form)
        return found

    def forms_on(self, op: str, dtype: DType) -> list[Form]:
        return self.forms_by_type.get(dtype, {}).get(op, [])

    def narrowed(self, rng: Rng) -> Scope:
        """The part that one test uses."""
        profiles = self.profiles.intersection(rng.weighted(_PROFILE_WEIGHTS)) or self.profiles
        chosen = [name for name, chance in _CHANCES.items() if rng.chance(chance)]
        needed = {  # an operator that was asked for is not left out
            name
            for op in self.operators
            for name in frozenset.intersection(*(form.extensions for form in self.forms[op]))
        }
        part = _shared(
            replace(self, profiles=profiles, extensions=self.extensions & {*chosen, *needed})
        )
        return part if part.forms else self


@lru_cache(maxsize=256)
def _shared(scope: Scope) -> Scope:
    """An equal scope, whose forms may be worked out already."""
    return scope


def scope_of(
    operators: Sequence[str] | str,
    profiles: Sequence[str] | str,
    extensions: Sequence[str] | str | None,
    size: str | int | Sequence[int] | None,
    dynamic: bool = False,
    version: str | None = None,
) -> Scope:
    """As for `check`, a target that names its profiles has only the extensions that it names."""
    named_profiles = parse_names(profiles, "profile")
    if extensions is None:
        extensions = () if named_profiles else EXTENSIONS
    if (chosen := parse_version(version or "1.0")) not in (Version.V1_0, Version.V1_1):
        raise InputError(f"tests are drawn from TOSA 1.0 or 1.1, not {version}")
    scope = Scope(
        _operator_names(operators, chosen),
        frozenset(named_profiles or PROFILES),
        frozenset(parse_names(extensions, "extension")),
        _size_range(size),
        dynamic,
        chosen,
    )
    for op in sorted(scope.operators - scope.forms.keys()):
        form = next(form for form in _all_forms(chosen) if form.op == op)
        needs = " and ".join([" or ".join(sorted(form.profiles)), *sorted(form.extensions)])
        raise InputError(f"{op} needs {needs}, which --profile and --extension leave out")
    return scope


def _operator_names(given: Sequence[str] | str, version: Version) -> frozenset[str]:
    names = {name.upper() for name in listed(given)}
    known = {form.op for form in _all_forms(version)}
    chosen = {VARIABLE if name in (READ, WRITE) else name for name in names} - {*CONSTANT_OPS}
    for name in sorted(chosen - known):
        if name in SIGNATURES:
            raise InputError(f"no test of TOSA {version.label} is drawn with {name}")
        raise InputError(f"unknown operator {name!r}{suggestion(name, known)}")
    if names and not chosen:
        raise InputError("constants come with any operator; name one that computes something")
    return frozenset(chosen)


def _size_range(size: str | int | Sequence[int] | None) -> tuple[int, int]:
    if size is None:
        return DEFAULT_SIZE
    text = str(size) if isinstance(size, (str, int)) else "-".join(map(str, size))
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", text)
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= LARGEST_SIZE:
        raise InputError(
            f"a size is MIN-MAX operators, from 1 to {LARGEST_SIZE:,}, such as 2-10, not {text!r}"
        )
    return int(match[1]), int(match[2] or match[1])


@cache
def _all_forms(version: Version) -> list[Form]:
    forms = []
    for op, signatures in sorted(SIGNATURES.items()):
        for signature in signatures:
            if signature.since <= version <= signature.until and signature.inputs:
                forms += _typed_forms(op, signature, version)
    for op, extension, types in (
        ("COND_IF", "EXT-CONTROLFLOW", _CARRIED_TYPES),
        ("WHILE_LOOP", "EXT-CONTROLFLOW", _CARRIED_TYPES),
        (VARIABLE, "EXT-VARIABLE", _VARIABLE_TYPES),
    ):
        for dtype in types:
            profile = frozenset(["PRO-FP" if dtype.is_float else "PRO-INT"])
            main = Operand("input", "any")
            forms.append(Form(op, {}, main, dtype, dtype, profile, frozenset([extension])))
    return forms


def _typed_forms(op: str, signature: Signature, version: Version) -> list[Form]:
    main = next((place for place in signature.inputs if place.type in signature.variables), None)
    if main is None:
        return []
    own = {f"EXT-{signature.extension}"} if signature.extension else set()
    forms = []
    for row in parse_rows(signature.rows, version).values():
        types = dict(zip(signature.variables, row.types, strict=True))
        result = types.get(signature.outputs[0].type, dtypes.BOOL)
        extensions = row.extensions | own
        if not any(map(_LEFT_OUT.fullmatch, [op, *extensions])):
            forms.append(Form(op, types, main, types[main.type], result, row.profiles, extensions))
    return forms
