"""Tests on disk: `desc.json` and the files that it names."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...schema.disk.files import STANDARD_INPUT, PathLike, file_errors, naming
from ...schema.disk.json_text import boolean, read_json_file
from ...schema.errors import FormatError, suggestion
from ..tensors.names import DESCRIPTOR, files_of_tensor

VALID, UNPREDICTABLE, ERROR = 0, 1, 2  # the exit statuses of Arm's model

COMPUTED = {"expected_result_source": "tosapy"}  # marks stored results that are tosapy's own

_LONGEST_NAME = 240  # bytes; file systems allow 255, and some are needed for `_scale`
_KEYS = (
    *("tosa_file", "ifm_name", "ifm_file", "ofm_name", "ofm_file", "expected_result_file"),
    *("variable_name", "variable_file", "expected_failure", "expected_failure_desc"),
    *("expected_return_code", "profile", "tag", "test_requirements", "test_details", "meta"),
    *("version", "expected_result", "expected_result_source", "terminate_early"),
)


class Case(NamedTuple):
    """One test. Its mappings go from tensor names to file names relative to `folder`."""

    folder: Path
    graph_file: Path
    descriptor: Path | None = None
    inputs: Mapping[str, str] = {}
    outputs: Mapping[str, str] = {}
    expected: Mapping[str, str] = {}
    variables: Mapping[str, str] = {}
    expected_status: int = VALID
    stated: Mapping[str, Any] = {}

    @property
    def has_computed_results(self) -> bool:
        return all(self.stated.get(key) == value for key, value in COMPUTED.items())

    def repeats(self, key: str) -> list[tuple[str, str]]:
        """Further (name, file) pairs under an `ofm_name` that fills several output slots."""
        first = self.outputs if key == "ofm_file" else self.expected
        files = map(_file_name, strings(self.stated, key))
        slots = dict.fromkeys(zip(strings(self.stated, "ofm_name"), files, strict=False))
        return [(name, file) for name, file in slots if file != first.get(name, file)]

    def section(self, *keys: str) -> Mapping[str, Any]:
        """A nested object of the descriptor, empty if it is absent."""
        found = self.stated
        for depth, key in enumerate(keys, 1):
            found = found.get(key) or {}
            if not isinstance(found, dict):
                raise FormatError(
                    f"{self.descriptor}: {'.'.join(keys[:depth])} should be an object"
                )
        return found

    def files(self) -> list[Path]:
        """Everything that the test owns, so that no output replaces it."""
        if not self.graph_file.name:  # the graph is in memory
            return []
        if self.graph_file == STANDARD_INPUT:
            return [Path("/dev/stdin")]  # which may lead to a file
        names = [*self.inputs.values(), *self.expected.values(), *self.variables.values()]
        names += [file for _, file in self.repeats("expected_result_file")]
        tensors = [path for name in names for path in files_of_tensor(self.folder / name)]
        beside = self.folder / DESCRIPTOR  # it is read to see whether it names a bare graph
        descriptor = self.descriptor or (beside if beside.exists() else self.graph_file)
        return [self.graph_file, descriptor, *tensors]


def open_case(path: PathLike) -> Case:
    """A test folder, a descriptor, or a graph file with or without a descriptor beside it."""
    path = Path(path)
    if path == STANDARD_INPUT:
        return Case(Path(), path)
    with file_errors("read", path):
        is_folder, size = path.is_dir(), path.stat().st_size
    if is_folder:
        if not (path / DESCRIPTOR).exists():
            raise FormatError(
                f"{path} has no {DESCRIPTOR}; name a graph file, or use `tosapy conform` on a suite"
            )
        return read_descriptor(path / DESCRIPTOR)
    if path.name == DESCRIPTOR or (path.is_file() and size < 1 << 20 and _names_a_graph(path)):
        return read_descriptor(path)
    if (beside := path.with_name(DESCRIPTOR)).is_file():
        case = read_descriptor(beside)
        if case.graph_file.exists() and case.graph_file.samefile(path):
            return case
    return Case(path.parent, path)


def _names_a_graph(path: Path) -> bool:
    """Whether a file under another name is a descriptor. One named `.json` may be a graph too."""
    if path.suffix.lower() in (".tosa", ".mlir"):
        return False
    try:
        stated = read_json_file(path, "a test descriptor")
    except FormatError:
        return False
    return isinstance(stated, dict) and "tosa_file" in stated


def read_descriptor(path: Path) -> Case:
    stated = read_json_file(path, "a test descriptor")
    with naming(path):
        return case_from(stated, path.parent, path)


def case_from(stated: Any, folder: Path, path: Path | None) -> Case:
    if not isinstance(stated, dict):
        raise FormatError("a descriptor should be a JSON object")
    for key in stated.keys() - _KEYS:
        # Tools add keys of their own, but a near miss would silently drop a check.
        if hint := suggestion(key, _KEYS, cutoff=0.88):
            raise FormatError(f"unknown key {key!r}{hint}")
    if not isinstance(stated.get("tosa_file"), str):
        raise FormatError("`tosa_file` should name the graph file")
    return Case(
        folder,
        folder / _file_name(stated["tosa_file"]),
        path,
        _paired(stated, "ifm_name", "ifm_file"),
        _paired(stated, "ofm_name", "ofm_file"),
        _paired(stated, "ofm_name", "expected_result_file", optional=True),
        _paired(stated, "variable_name", "variable_file", optional=True),
        _expected_status(stated),
        stated,
    )


def strings(stated: Mapping[str, Any], key: str) -> list[str]:
    value = stated.get(key) or []
    value = [value] if isinstance(value, str) else value
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise FormatError(f"`{key}` should be a list of strings")
    return value


def _file_name(name: str) -> str:
    parts = name.encode(errors="replace").split(b"/")
    if "\0" in name or len(name) > 1000 or max(map(len, parts)) > _LONGEST_NAME:
        raise FormatError(f"{name[:60]!r} cannot be the name of a file")
    return name.replace("\\", "/")


def _paired(
    stated: Mapping[str, Any], names_key: str, files_key: str, optional: bool = False
) -> dict[str, str]:
    names, files = strings(stated, names_key), list(map(_file_name, strings(stated, files_key)))
    if optional and not files:
        return {}
    if len(names) != len(files):
        raise FormatError(f"`{names_key}` has {len(names)} entries, but `{files_key}` {len(files)}")
    paired: dict[str, str] = {}
    for name, file in zip(names, files, strict=True):
        if paired.setdefault(name, file) != file and names_key != "ofm_name":
            raise FormatError(f"`{names_key}` lists {name!r} twice, with different files")
    return paired


def _expected_status(stated: Mapping[str, Any]) -> int:
    code = stated.get("expected_return_code") or VALID
    if code not in (VALID, UNPREDICTABLE, ERROR, "0", "1", "2"):
        raise FormatError(f"`expected_return_code` should be 0, 1 or 2, not {str(code)[:40]}")
    failure = stated.get("expected_failure")
    return ERROR if failure is not None and boolean(failure, "`expected_failure`") else int(code)
