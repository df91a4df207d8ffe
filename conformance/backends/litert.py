"""LiteRT's reference kernels, which run a TFLite model itself and not its TOSA."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from ...schema.errors import InputError, UnsupportedError, how_to_install
from ...schema.formats.tflite.model import TfliteModel
from ...schema.graph.graph import Graph
from ..tensors.files import write_stored
from ..tensors.names import FileNames
from .termination import Layers


class LiteRt:
    """The back end `litert`."""

    programs = ()

    def __init__(self) -> None:
        try:
            from ai_edge_litert import interpreter
        except ImportError:
            raise InputError(
                f"--backend litert needs ai-edge-litert; {how_to_install('litert')}"
            ) from None
        self.library = interpreter

    def prepare(self, graph: Graph) -> NoReturn:
        raise UnsupportedError("LiteRT runs no TOSA; it is for `tosapy diff MODEL.tflite`")

    def write_layers(self, request: Layers) -> None:
        """Outputs get the request's names. Other layers keep theirs, which are TOSA's locations."""
        content = request.model.read_bytes()
        runner = self.library.Interpreter(
            model_content=content,
            experimental_preserve_all_tensors=True,
            experimental_op_resolver_type=self.library.OpResolverType.BUILTIN_REF,
        )
        inputs = list(zip(runner.get_input_details(), request.inputs, strict=True))
        for port, array in inputs:
            runner.resize_tensor_input(port["index"], array.shape)
        runner.allocate_tensors()
        for port, array in inputs:
            runner.set_tensor(port["index"], array.astype(port["dtype"]))
        runner.invoke()
        ports = [port["index"] for port in runner.get_output_details()]
        layers = dict(zip(request.outputs, ports, strict=True))
        made = {operator.output.name for operator in TfliteModel(memoryview(content)).operators()}
        for tensor in runner.get_tensor_details():
            is_number = np.dtype(tensor["dtype"]).kind in "biuf"
            if tensor["name"] in made and tensor["index"] not in ports and is_number:
                layers.setdefault(tensor["name"], tensor["index"])
        files = FileNames()
        for name, index in layers.items():
            write_stored(request.out / f"{files.stem(name)}.npy", runner.get_tensor(index))
