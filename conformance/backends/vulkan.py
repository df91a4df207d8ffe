"""Arm's ML SDK for Vulkan: its converter, and its emulation layer on whichever driver is here."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from ...interpreter.editing.export import rewrite_as_1_0, within_specification
from ...schema.disk.files import write_file
from ...schema.errors import InputError, TosaError, UnsupportedError, how_to_install
from ...schema.graph.blocks import Tensor
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import Array, as_unsigned
from .interface import Inputs, Outputs
from .staging import encode_for
from .termination import StoppedError, Termination, UntranslatableError, describe_exit
from .tools import call, check_size, find_program, static_ports

_LAYER_PACKAGE = "ai-ml-emulation-layer-for-vulkan"
_LAYERS = ("VK_LAYER_ML_Graph_Emulation", "VK_LAYER_ML_Tensor_Emulation")
_LIBRARY_PATH = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
_LOGGED_ERROR = re.compile(r"ERROR\W+(.*)")
_REPORTED = 255  # the runner's exit status after an error that it caught


class Vulkan:
    """The back end `vulkan`."""

    def __init__(self, flags: Sequence[str] = ()) -> None:
        self.flags = flags
        find = partial(find_program, extra="vulkan")
        self.converter = find(
            "ai-ml-sdk-model-converter", "model_converter/binaries/bin/model-converter"
        )
        self.dumper = find("ai-ml-sdk-vgf-library", "vgf_lib/binaries/bin/vgf_dump")
        self.runner = find(
            "ai-ml-sdk-scenario-runner", "scenario_runner/binaries/bin/scenario-runner"
        )
        self.programs = [self.converter, self.runner]
        _require_a_driver(self.runner)

    def prepare(self, graph: Graph) -> Callable[[Inputs], Outputs]:
        """A VGF file needs fixed sizes, so the graph is converted once the inputs are known."""
        return partial(self._run, graph)

    def _run(self, graph: Graph, inputs: Inputs) -> Outputs:
        sizes = {t.name: inputs[t.name].shape for t in graph.inputs if t.name in inputs}
        try:
            plain = within_specification(rewrite_as_1_0(graph), sizes)
        except TosaError as error:
            raise UntranslatableError(f"Arm's converter is given plain TOSA: {error}") from None
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            scenario = self._converted(plain, folder)
            given, results = static_ports(graph, inputs)
            files = _attach_files(scenario, given, results)
            for tensor, file in zip(given, files, strict=False):
                np.save(folder / file, as_unsigned(inputs[tensor.name]))
            _play(self.runner, scenario, folder)
            written = zip(results, files[len(given) :], strict=True)
            return {tensor.name: _read(folder / file, tensor) for tensor, file in written}

    def _converted(self, graph: Graph, folder: Path) -> Any:
        """Write the VGF file, and return the scenario that runs it, which names no tensor files."""
        write_file(folder / "graph.tosa", *encode_for(graph, "tosa"))
        with tempfile.TemporaryFile() as chatter:
            words = [self.converter, "-i", "graph.tosa", "-o", "graph.vgf", *self.flags]
            call(words, folder, stdout=chatter)
        with (folder / "template.json").open("wb") as template:
            words = [self.dumper, "-i", "graph.vgf", "--scenario-template"]
            call(words, folder, stdout=template, compiles=False)
        return json.loads((folder / "template.json").read_bytes())


def _attach_files(scenario: Any, given: Sequence[Tensor], results: Sequence[Tensor]) -> list[str]:
    """Complete the scenario, and return the file of each port, the inputs first.

    An output that the converter found to equal another port has that port's binding. The template
    would bind two tensors there, so the second is dropped, and shares the file of the first.
    """
    ports = {f"input_{n}_ref": ("src", tensor) for n, tensor in enumerate(given)}
    ports |= {f"output_{n}_ref": ("dst", tensor) for n, tensor in enumerate(results)}
    resources = {r["tensor"]["uid"]: r for r in scenario["resources"] if "tensor" in r}
    (dispatch,) = scenario["commands"][0].values()
    bindings = {binding["resource_ref"]: binding for binding in dispatch["bindings"]}
    files: list[str] = []
    owners: dict[tuple[int, int], str] = {}
    for uid, (key, port) in ports.items():
        if uid not in resources:
            raise UnsupportedError(f"the converter left out the port {port.name!r}")
        stated, binding = resources[uid]["tensor"], bindings[uid]
        if not stated["format"].startswith(f"VK_FORMAT_R{8 * port.dtype.numpy.itemsize}_"):
            raise UnsupportedError(
                f"the converter made {stated['format']} of the {port.dtype} port {port.name!r}"
            )
        owner = owners.setdefault((binding["set"], binding["id"]), uid)
        files.append(f"{owner}.npy")
        stated |= {"dims": list(port.shape), key: files[-1]}
        if owner != uid:
            scenario["resources"].remove(resources[uid])
            dispatch["bindings"].remove(binding)
    return files


def _read(path: Path, tensor: Tensor) -> Array:
    data = np.load(path).tobytes()
    check_size(data, tensor.size * tensor.dtype.numpy.itemsize, repr(tensor.name))
    return np.frombuffer(data, tensor.dtype.numpy).reshape(tensor.shape)


def _play(runner: str, scenario: Any, folder: Path) -> None:
    write_file(folder / "scenario.json", json.dumps(scenario).encode())
    run = subprocess.run(
        [runner, "--scenario", "scenario.json", "--output", ".", "--log-level", "error"],
        cwd=folder,
        env=_with_the_layer(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if not run.returncode:
        return
    printed = run.stdout.decode(errors="replace")
    if run.returncode == _REPORTED and (logged := _LOGGED_ERROR.search(printed)):
        raise UnsupportedError(logged[1][:240])
    account = f"crashed when scenario-runner {describe_exit(run.returncode)}"
    raise StoppedError(Termination(None, account, printed))


def _with_the_layer() -> dict[str, str]:
    """The environment, with the layer after whatever the user has set up."""
    try:
        root = Path(
            str(metadata.distribution(_LAYER_PACKAGE).locate_file("emulation_layer/deploy"))
        )
    except metadata.PackageNotFoundError:
        raise InputError(
            f"--backend vulkan needs {_LAYER_PACKAGE}; {how_to_install('vulkan')}"
        ) from None
    added: dict[str, Sequence[object]] = {
        "VK_LAYER_PATH": [root / "share/vulkan/explicit_layer.d", root / "bin"],
        "VK_INSTANCE_LAYERS": _LAYERS,
        _LIBRARY_PATH: [root / "lib64", root / "lib"],
    }
    return os.environ | {
        name: os.pathsep.join(filter(None, [os.environ.get(name), *map(str, items)]))
        for name, items in added.items()
    }


@cache
def _require_a_driver(runner: str) -> None:
    """An empty scenario opens the device. Without this, every test would count as refused."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            _play(runner, {"commands": [], "resources": []}, Path(scratch))
        except (UnsupportedError, StoppedError) as error:
            raise InputError(
                f"--backend vulkan found no working Vulkan driver ({error}); install the Vulkan "
                "loader and your GPU's driver, or Mesa's lavapipe: docs/backends.md says how"
            ) from None
