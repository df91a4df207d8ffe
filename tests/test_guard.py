"""No command writes over what it reads, whichever flag is aimed at whichever file."""

import json
import os
import shutil
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner
from graphs import addition, counting_loop, one
from manual import ROOT

import tosapy
from tosapy.cli import main
from tosapy.conformance.dropin import command as refmodel

TEST = ["T/desc.json", "T/model.json", "T/image.json", "T/expected.json", "T/image.npy"]
CUT = ["W/test.tosa", "W/desc.json", "W/input-0.npy", "W/expected-result-0.npy"]
BATCH = ["--backend", "device.py", "--known-failures", "known.json"]
# For each command, arguments that use all of its inputs, and the files that it then reads.
USES = {
    "check": [(["T"], TEST)],
    "compare": [
        (["T", "W/test.tosa", "--runs", "1"], TEST + CUT),
        (
            ["W", "--through", "sh device.py", "--known-failures", "known.json"],
            [*CUT, "device.py", "known.json"],
        ),
    ],
    "conform": [
        (["T", "W", *BATCH], [*TEST, *CUT, "device.py", "known.json"]),
        (["T", "--sut", "sh device.py --in=known.json"], ["device.py", "known.json"]),
    ],
    "convert": [(["W", "new"], CUT), (["W/test.tosa", "new.json"], CUT)],
    "diff": [
        (
            ["T", "D", "--map", "map.csv", "-i", "image=S/0.npy"],
            [*TEST, "D/relu.npy", "D/index.json", "map.csv", "S/0.npy"],
        ),
        (["T", "D/relu.npy"], ["D/relu.npy"]),
        (["T", "--backend", "device.py"], ["T/desc.json", "device.py"]),
    ],
    "extract": [(["W/test.tosa", "--tensor", "relu", "-o", "new", "--format", "hex"], CUT)],
    "fuzz": [(["-o", "new", "--count", "1", *BATCH], ["device.py", "known.json"])],
    "generate": [(["new"], [])],
    "info": [(["T"], TEST)],
    "merge": [(["report.json", "--known-failures", "known.json"], ["report.json", "known.json"])],
    "run": [
        (["T", "-i", "image=D/image.npy"], [*TEST, "D/image.npy"]),
        (["T", "--each", "S", "--labels", "labels.csv"], [*TEST, "S/pooled.npy", "labels.csv"]),
    ],
    "shrink": [(["W", "-o", "new", "--backend", "device.py"], [*CUT, "device.py"])],
    "sqnr": [
        (
            ["T", "F", "--each", "S", "--float-each", "floats.npy", "--map", "map.csv"],
            [*TEST, "F/test.json", "S/0.npy", "floats.npy", "map.csv"],
        )
    ],
}
# Every other parameter that takes text is aimed at the inputs, so a new one cannot escape.
NEVER_WRITTEN = {
    *("test", "graph", "source", "files", "paths", "reports", "quantized", "floating", "inputs"),
    *("names", "each", "float_each", "labels", "rerun", "resume", "known_failures", "backend"),
    *("sut", "scheduler", "shard", "pattern", "dump_pattern", "operators", "tags", "profiles"),
    *("extensions", "version", "function", "tensor", "from_", "size", "sizes", "range"),
    *("through", "backend_flags"),
    *("max_memory", "max_nesting", "max_iterations"),
}


@pytest.fixture(scope="module")
def material(tmp_path_factory):
    folder = tmp_path_factory.mktemp("material")
    test = shutil.copytree(ROOT / "examples" / "tiny_cnn", folder / "T")
    image = tosapy.run_test(test, dump=folder / "D").inputs["image"]
    tosapy.extract(test, "relu", folder / "W", from_="image")
    one("ABS", [(image, "FP32")], "FP32", image.shape).write_test(folder / "F")
    (folder / "S").mkdir()
    for name in ("0", "pooled"):
        np.save(folder / "S" / f"{name}.npy", image)
    np.save(folder / "floats.npy", np.stack([image, image]).astype(np.float32))
    predictions = tosapy.load(test / "model.json").outputs[0].size
    (folder / "labels.csv").write_text("0\n" * predictions)
    (folder / "map.csv").write_text("layer,relu\n")
    (folder / "device.py").write_text("def prepare(graph):\n    raise NotImplementedError\n")
    for name in ("report.json", "known.json"):
        (folder / name).write_text(json.dumps({"tests": [{"name": "T", "verdict": "passed"}]}))
    return folder


@pytest.fixture
def here(material, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(material, tmp_path / "here"))


def contents(files):
    return {file: Path(file).read_bytes() if Path(file).exists() else None for file in files}


def aimed(command, arguments, parameter, path):
    """The arguments with this parameter set to the path. The last of a repeated flag counts."""
    force = ["--force"] if any("--force" in p.opts for p in command.params) else []
    if isinstance(parameter, click.Option):
        return [*arguments, parameter.opts[0], path, *force]
    at = [p for p in command.params if isinstance(p, click.Argument)].index(parameter)
    return [*arguments[:at], path, *arguments[at + 1 :], *force]


def ways_to(file):
    """Its own path and its folder's, and the same through links."""
    paths = [Path(file), *Path(file).parents[:-1]]
    links = [Path(f"link-{file.replace('/', '-')}{'-folder' * n}") for n in range(len(paths))]
    for link, path in zip(links, paths, strict=True):
        if not link.is_symlink():
            link.symlink_to(path)
    return list(map(str, paths + links))


@pytest.mark.parametrize("name", main.list_commands(None))
def test_no_output_replaces_an_input(name, here):
    command = main.get_command(None, name)
    texts = [p for p in command.params if p.type is click.STRING and p.name not in NEVER_WRITTEN]
    for arguments, inputs in USES[name]:
        before = contents(inputs)
        for parameter in texts if name != "diff" else texts[1:]:  # its DIR is only read
            for path in dict.fromkeys(way for file in inputs for way in ways_to(file)):
                words = [name, *aimed(command, arguments, parameter, path)]
                result = CliRunner().invoke(main, words, catch_exceptions=False)
                assert contents(inputs) == before, words
                is_report = parameter.name in ("json", "junit", "html", "matrix", "dot", "stats")
                if is_report and not Path(path).is_dir() and "need --through" not in result.output:
                    assert "refusing to overwrite" in result.output, words


@pytest.mark.parametrize("flag", ["--logfile", "--ofm_file"])
@pytest.mark.parametrize("file", TEST[:3])
def test_nor_does_one_of_the_drop_in(flag, file, here):
    before = contents(TEST)
    with pytest.raises(SystemExit, match="134"):
        refmodel.main(["--test_desc", "T/desc.json", flag, os.path.realpath(file)])
    assert contents(TEST) == before


def test_nor_does_a_report_that_a_program_writes_later(here):
    for findings in (tosapy.diff("T", "D"), tosapy.conform("T", sut=lambda *paths: 0)):
        with pytest.raises(tosapy.InputError, match="refusing to overwrite"):
            findings.write(html="T/model.json")


@pytest.mark.parametrize(
    "words",
    [
        "conform T --json x --html x",
        "conform T --json o/pooled.npy -o o",
        "conform T --json x --junit x/y",
        "diff T D --json x --html ./x",
        "run T -o x --dump x",
        "run T --stats x/index.json --dump x",
        "merge report.json --matrix x --junit x",
        "fuzz --backend device.py --count 1 -o x --html x/report.json",
    ],
)
def test_two_outputs_on_one_path_are_refused_before_any_is_written(words, here, cli):
    assert "would both write" in cli(*words.split(), status=2)
    assert not Path("x").exists()


def test_outputs_of_one_test_do_not_replace_the_inputs_of_another(cli, tmp_path):
    addition().write_test(tmp_path / "a", ofm_file=["b/in0.npy"])
    addition().write_test(tmp_path / "a" / "b")
    assert "b/in0.npy, which is read" in cli("conform", tmp_path, "-o", tmp_path, status=2)


def test_only_the_json_report_replaces_the_one_that_is_resumed(here, cli):
    cli("conform", "T", "--json", "r.json")
    cli("conform", "T", "--resume", "r.json", "--junit", "r.json", status=2)
    cli(
        "conform",
        "T",
        "--resume",
        "r.json",
        "--known-failures",
        "r.json",
        "--json",
        "r.json",
        status=2,
    )
    assert "1 passed" in cli("conform", "T", "--resume", "r.json", "--json", "r.json")


def names_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*"))


def test_a_second_dump_leaves_only_its_own_files_and_those_of_others(here, cli):
    counting_loop(2).write_test(Path("loop"))
    cli("run", "loop", "--dump", "D", "--format", "hex")
    Path("D/mine.npy").write_text("mine")
    cli("run", "T", "--dump", "D", "-k", "relu")
    assert names_in("D") == ["index.json", "mine.npy", "relu.npy"]


@pytest.mark.parametrize("file", ["D/relu.npy", "D/conv1.npy", "D/index.json", "D/relu.hex"])
def test_a_dump_never_takes_a_file_that_another_program_wrote(file, here, cli):
    Path(file).write_text("{}")
    before = contents(f"D/{name}" for name in names_in("D"))
    assert "would be lost" in cli(
        "run", "T", "--dump", "D", "-k", "relu", "--format", "hex", status=2
    )
    assert contents(before) == before


def test_a_refused_dump_leaves_the_earlier_one(here, cli):
    before = names_in("D")
    assert "no tensor matches" in cli("run", "T", "--dump", "D", "-k", "absent", status=2)
    assert names_in("D") == before


def test_a_test_that_replaces_another_takes_its_vectors_away(here, cli):
    cli("extract", "T", "--tensor", "relu", "-o", "x", "--format", "hex")
    cli("extract", "T", "--tensor", "relu", "-o", "x", "--random", 5, "--force")
    assert names_in("x") == ["desc.json", "expected-result-0.npy", "input-0.npy", "test.tosa"]
