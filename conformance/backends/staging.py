"""Laying a test out as another implementation reads it."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from ...schema.disk.files import path_inside, read_file, write_file
from ...schema.errors import InputError, TosaError
from ..cases.descriptor import Case
from ..cases.file_names import DESCRIPTOR
from ..cases.tensor_files import locate, read_stored, scale_path, write_stored


def descriptor_for(case: Case, stage: Path) -> Path:
    """The test's own descriptor, unless its tensors are JSON or would be updated in place."""
    if case.descriptor is None:
        raise InputError(f"{case.graph_file} has no descriptor to give to the implementation")
    inputs = [case.folder / file for file in case.inputs.values()]
    if not case.variables and all(locate(path).suffix != ".json" for path in inputs):
        return case.descriptor.absolute()
    stated = {key: value for key, value in case.stated.items() if key != "expected_result_file"}
    stated["tosa_file"] = case.graph_file.name
    stage.mkdir()
    shutil.copyfile(case.graph_file, stage / case.graph_file.name)
    for side, files in (("ifm", case.inputs), ("variable", case.variables)):
        staged = [
            _stage(case.folder / file, stage / f"{side}-{number}.npy", file, stage)
            for number, file in enumerate(files.values())
        ]
        stated |= {f"{side}_name": list(files), f"{side}_file": staged} if files else {}
    write_file(stage / DESCRIPTOR, json.dumps(stated, indent=2).encode())
    return stage / DESCRIPTOR


def _stage(source: Path, fallback: Path, file: str, stage: Path) -> str:
    """Copy a tensor, and its scales, as `.npy`. It keeps its name if that stays in the stage."""
    try:
        target = path_inside(stage, file).with_suffix(".npy")
    except TosaError:
        target = fallback
    for path, copy in ((source, target), (scale_path(source), scale_path(target))):
        if locate(path).suffix == ".json" and locate(path).exists():
            write_stored(copy, read_stored(locate(path)))
        elif path.exists():
            write_file(copy, read_file(path))
    return target.relative_to(stage).as_posix()
