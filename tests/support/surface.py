"""The public surface of whichever tosapy is imported, as plain data.

`tests/released/surface.json` is what this prints for the release.
"""

import dataclasses
import enum
import inspect
import json
import tempfile
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path

import click
import numpy as np

import tosapy
import tosapy.cli
from tosapy.conformance import refmodel

RELEASED = Path(__file__).parents[1] / "released"
PYTHON_ITSELF = {*dir(KeyboardInterrupt), *dir(int), *dir(enum.IntEnum)}


def parameters(function):
    described = []
    for parameter in inspect.signature(function).parameters.values():
        entry = {"name": parameter.name, "kind": parameter.kind.name}
        if parameter.default is not parameter.empty:
            is_plain = isinstance(parameter.default, (str, int, float, tuple, type(None)))
            is_plain &= not isinstance(parameter.default, enum.Enum)
            entry["default"] = repr(parameter.default) if is_plain else "some object"
        described.append(entry)
    return described


def kind_of(value):
    for kind in (bool, int, float, str, memoryview, np.ndarray, Mapping, Sequence):
        if isinstance(value, kind):
            return kind.__name__
    return "None" if value is None else "object"


def members(thing, names=None):
    """Parameters for what can be called, and the kind of value for the rest."""
    found = {}
    for name in names or sorted(set(dir(thing)) - PYTHON_ITSELF):
        if not name.startswith("_"):
            value = getattr(thing, name)
            is_record = dataclasses.is_dataclass(value) or value is tosapy.Interpreter
            is_function = inspect.isfunction(value) or inspect.ismethod(value)
            has_parameters = is_function or (inspect.isclass(value) and is_record)
            found[name] = parameters(value) if has_parameters else kind_of(value)
    return found


def raised(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except (tosapy.TosaError, KeyboardInterrupt) as error:
        return error
    raise AssertionError(f"{function.__name__} raised nothing")


def interrupt(descriptor, out):
    raise KeyboardInterrupt


def specimens(scratch):
    """An object of each class that a program can reach from a public name."""
    test = RELEASED / "extracted"
    graph = tosapy.load(RELEASED / "saved.tosa")
    result = tosapy.run_test(test)
    ((name, output),) = result.outputs.items()
    np.save(scratch / f"{name}.npy", output + 1)
    difference = tosapy.diff(test, scratch)
    report = tosapy.merge([RELEASED / "report.json"])
    interpreter = tosapy.Interpreter(graph)
    unpredictable = raised(interpreter.run, [np.full((2, 2), 2**31 - 1)], keep_going=True)
    return {
        "Interpreter": interpreter,
        "Limits": tosapy.Limits(),
        "Graph": graph,
        "Graph.inputs[0]": graph.inputs[0],
        "Graph.inputs[0].dtype": graph.inputs[0].dtype,
        "Graph.regions[0]": graph.regions[0],
        "Graph.main": graph.main,
        "Graph.main.operators[0]": graph.main.operators[0],
        "Graph.layout": graph.layout,
        "Graph.layout.version": graph.layout.version,
        "Graph.layout.enums['Op']": graph.layout.enums["Op"],
        "Graph.layout.tables['Version']['_major']": graph.layout.tables["Version"]["_major"],
        "Result": result,
        "Result.timings[0]": result.timings[0],
        "Mismatch": tosapy.verify(test, [output + 1]).mismatches[0],
        "Diff": difference,
        "Diff.compared[0]": difference.compared[0],
        "Report": report,
        "Report.tests[0]": report.tests[0],
        "the KeyboardInterrupt of conform": raised(tosapy.conform, test, sut=interrupt),
        "UnpredictableError": unpredictable,
        "IllegalGraphError": tosapy.IllegalGraphError(unpredictable.violations),
        "Violation": unpredictable.violations[0],
        "GraphStatus": refmodel.GraphStatus,
        "ThreadingPolicy": refmodel.ThreadingPolicy,
    }


def flags(command):
    """Each spelling of each option, and each argument by its position."""
    found = {}
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for parameter in command.params:
        is_argument = parameter in arguments
        default = parameter.default if isinstance(parameter.default, (str, int)) else None
        entry = {
            "takes a value": not getattr(parameter, "is_flag", False),
            "repeats": parameter.multiple or parameter.nargs == -1,
            "required": parameter.required,
            "default": default or None,
            "choices": sorted(getattr(parameter.type, "choices", ())),
        }
        spellings = [*parameter.opts, *parameter.secondary_opts]
        for spelling in [f"argument {arguments.index(parameter)}"] if is_argument else spellings:
            found[spelling] = entry
    return found


def surface(refmodel_module="tosapy.conformance.dropin.command"):
    main, context = tosapy.cli.main, click.Context(tosapy.cli.main)
    commands = {name: main.get_command(context, name) for name in main.list_commands(context)}
    commands |= {"tosapy": main, "tosapy-refmodel": import_module(refmodel_module).command}
    with tempfile.TemporaryDirectory() as scratch:
        python = {name: members(thing) for name, thing in specimens(Path(scratch)).items()}
    for module in (tosapy, refmodel):
        python[module.__name__] = members(module, module.__all__)
    errors = [getattr(tosapy, name) for name in tosapy.__all__ if name.endswith("Error")]
    return {
        "python": python,
        "commands": {name: flags(command) for name, command in commands.items()},
        "exit statuses": {error.__name__: error.exit_status for error in errors},
    }


def as_text(found):
    """JSON with a line for each name, so that a change to it can be read."""

    def lines(mapping, depth):
        if depth == 3 or not isinstance(mapping, dict):
            return json.dumps(mapping)
        indent = " " * (depth + 1)
        items = [f"{indent}{json.dumps(k)}: {lines(v, depth + 1)}" for k, v in mapping.items()]
        return "{\n" + ",\n".join(items) + "\n" + indent[1:] + "}"

    return lines(found, 0) + "\n"
