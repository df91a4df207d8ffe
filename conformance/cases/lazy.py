"""Tests whose inputs are left to Arm's data generator, which is called in memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...schema.disk.files import file_errors, naming
from ...schema.errors import FormatError, InputError, how_to_install
from ...schema.graph.blocks import SCALE_SUFFIX
from ...schema.limits import Limits, format_bytes, past_limit
from ...schema.numerics.dtypes import Array
from ..tensors.names import locate
from .descriptor import Case

_STORED_AS_BYTES = ("FP8E5M2", "MXINT8")


def constants_of(case: Case) -> set[str]:
    """The tensors that the test means as constants, whether its graph holds their data or not."""
    names = case.section("meta", "data_gen", "tensors")
    return {name for name in names if _recipe(case, name).get("input_type") == "CONSTANT"}


def is_lazy(case: Case) -> bool:
    """A suite that is not lazy has recipes too, but keeps its constants in its graphs."""
    if not case.section("meta", "data_gen", "tensors"):
        return False
    # Shapes are in the graph either way.
    if constants := {c for c in constants_of(case) if _recipe(case, c).get("data_type") != "SHAPE"}:
        return not constants.isdisjoint(case.inputs)
    return not any(_exists(case.folder / file) for file in case.inputs.values())


def is_left_to_generator(case: Case, name: str, path: Path) -> bool:
    """Whether the input `name`, which would lie at `path`, is to be generated."""
    has_recipe = name in case.section("meta", "data_gen", "tensors")
    return has_recipe and not _exists(path) and is_lazy(case)


def can_generate(case: Case, name: str, path: Path) -> bool:
    """Whether the input is left to the generator, and that is installed."""
    if not is_left_to_generator(case, name, path):
        return False
    try:
        _library()
    except ImportError:
        return False
    return True


def generate(case: Case, name: str, limits: Limits) -> Array:
    """The array that Arm's harness would store for an input, or for its scales."""
    try:
        library = _library()
    except ImportError:
        file = case.inputs.get(name) or case.inputs.get(name.removesuffix(SCALE_SUFFIX), name)
        raise InputError(
            f"{case.folder / file} does not exist. Arm's data generator can make it from the "
            f"descriptor; {how_to_install('arm')}"
        ) from None
    recipe = _recipe(case, name)
    with naming(case.descriptor):
        _check_size(name, recipe.get("shape"), limits)
        try:
            array: Array = library.get_tensor_data(name, case.section("meta", "data_gen"))
        except Exception as error:  # its own, its schema validator's or NumPy's
            cause = str(error).partition("\n")[0][:200]
            raise FormatError(f"Arm's data generator cannot make {name!r}: {cause}") from None
    return array.view(np.uint8) if recipe.get("data_type") in _STORED_AS_BYTES else array


def _recipe(case: Case, name: str) -> Mapping[str, Any]:
    return case.section("meta", "data_gen", "tensors", name)


def _exists(path: Path) -> bool:
    with file_errors("read", path):
        return locate(path).exists()


def _check_size(name: str, shape: Any, limits: Limits) -> None:
    if not isinstance(shape, list) or not all(type(size) is int and size >= 0 for size in shape):
        raise FormatError(f"meta.data_gen.tensors.{name}.shape should be a list of sizes")
    if (needed := 8 * math.prod(shape)) > limits.memory:
        raise past_limit("memory", f"generating {name!r} would take {format_bytes(needed)}")


@functools.cache
def _library() -> Any:
    from tosa_tools.conformance import model_files
    from tosa_tools.generator.datagenerator import GenerateError, GenerateLibrary

    path = model_files.find_tosa_file(model_files.TosaFileType.GENERATE_LIBRARY, None)
    try:
        return GenerateLibrary(path)
    except (GenerateError, OSError) as error:
        raise InputError(f"Arm's data generator does not load: {error}") from None
