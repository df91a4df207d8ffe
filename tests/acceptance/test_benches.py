"""Vectors, as gcc and Icarus Verilog read them. Each bench knows only the index."""

import hashlib
import json
import subprocess

import numpy as np
import pytest
from graphs import NUMPY, Block, array
from material import HOSTILE, SHARED

import tosapy

RESNET = SHARED / "models/mlperf_ic_resnet8_int8"
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]

# CONV2D, RESCALE with DOUBLE_ROUND and CLAMP on NCHW, in what C and SystemVerilog have in common.
LAYER = """
for (int o = 0; o < {O}; o++) for (int y = 0; y < {H}; y++) for (int x = 0; x < {W}; x++) {begin}
  sum = {bias}[o];
  for (int c = 0; c < {C}; c++) for (int j = 0; j < {K}; j++) for (int i = 0; i < {K}; i++) {begin}
    row = y + j - {top};
    column = x + i - {left};
    if (row >= 0 && row < {H} && column >= 0 && column < {W})
      sum += ({input}[(c * {H} + row) * {W} + column] - {input_zp}[0])
           * {weight}[((o * {C} + c) * {K} + j) * {K} + i];
  {end}
  half = 1;
  half = half << ({shift}[o] - 1);
  if ({shift}[o] > 31) half += sum >= 0 ? (1 << 30) : -(1 << 30);
  sum = ((sum * {multiplier}[o] + half) {right} {shift}[o]) + {output_zp}[0];
  if (sum < {min_val}) sum = {min_val};
  if (sum > {max_val}) sum = {max_val};
  if (sum != {expected}[(o * {H} + y) * {W} + x]) wrong++;
  {keep}
{end}
"""


def call(*words, folder):
    run = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, ""), run.stdout + run.stderr
    return run.stdout


def extracted(folder, form):
    """The entries of the first layer's tensors by their roles, and its sizes and attributes."""
    options = {"from_": "TosaInput_0", "layout": "NCHW", "align_channels": 4}
    tosapy.extract(RESNET, "layer_85", folder, format=form, **options)
    entries = json.loads((folder / "index.json").read_text())["tensors"]
    conv, rescale, clamp = (e for e in entries if e["operands"])
    named = {entry["name"]: entry for entry in entries}
    roles = {role: named[name] for role, name in (rescale["operands"] | conv["operands"]).items()}
    sizes = dict(zip("OCK", roles["weight"]["stored_shape"], strict=False))
    sizes |= dict(zip("HW", clamp["stored_shape"][2:], strict=True))
    top, _, left, _ = conv["attributes"]["pad"]
    return roles | {"expected": clamp}, sizes | clamp["attributes"] | {"top": top, "left": left}


def assert_is_arms_result(nchw):
    values = np.reshape(nchw, (1, 16, 32, 32)).transpose(0, 2, 3, 1).astype("<i8")
    hashes = json.loads((RESNET / "layer_hashes.json").read_text())
    assert hashlib.sha256(values.tobytes()).hexdigest() == hashes["layer_85"]["sha256"]


def test_a_c_program_computes_a_layer_from_its_header(tmp_path):
    roles, facts = extracted(tmp_path, "c")
    names = {role: entry["identifier"] for role, entry in roles.items()}
    words = {"begin": "{", "end": "}", "right": ">>", "keep": 'printf("%d ", (int)sum);'}
    (tmp_path / "bench.c").write_text(
        '#include <stdio.h>\n#include "tensors.h"\n'
        "int main(void) { int64_t sum, half; int row, column, wrong = 0;"
        f"{LAYER.format(**names, **facts, **words)} return wrong != 0; }}\n"
    )
    call("gcc", "-std=c99", *STRICT, "bench.c", "-o", "bench", folder=tmp_path)
    assert_is_arms_result(list(map(int, call("./bench", folder=tmp_path).split())))


def test_a_verilog_bench_computes_a_layer_and_diff_reads_its_memory(tmp_path):
    roles, facts = extracted(tmp_path, "hex")
    roles["result"] = roles["expected"]
    memories = "".join(
        f"reg signed [{int(e['type'][3:]) - 1}:0] m_{role} [0:{np.prod(e['stored_shape']) - 1}];\n"
        for role, e in roles.items()
    )
    del roles["result"]
    loads = "".join(f'$readmemh("{e["file"]}", m_{role});\n' for role, e in roles.items())
    keep = "m_result[(o * {H} + y) * {W} + x] = sum;".format(**facts)
    words = {"begin": "begin", "end": "end", "right": ">>>", "keep": keep}
    (tmp_path / "bench.sv").write_text(
        f"module bench; longint sum, half; int row, column, wrong = 0;\n{memories}"
        f"initial begin {loads}{LAYER.format(**{r: f'm_{r}' for r in roles}, **facts, **words)}"
        '$writememh("device/layer_85.hex", m_result); $display("%0d wrong", wrong); end endmodule\n'
    )
    (tmp_path / "device").mkdir()
    call("iverilog", "-g2012", "bench.sv", "-o", "bench", folder=tmp_path)
    assert call("vvp", "bench", folder=tmp_path) == "0 wrong\n"
    lines = (tmp_path / "device/layer_85.hex").read_text().splitlines()
    assert_is_arms_result(
        np.frombuffer(bytes.fromhex("".join(x for x in lines if "//" not in x)), np.int8)
    )
    found = tosapy.diff(RESNET, tmp_path / "device", layout="NCHW")
    assert found.headline == "No difference in 1 tensor."


EDGES = {
    "BOOL": [True, False],
    "INT4": [-7, 7],
    "INT16": [-(2**15), 2**15 - 1],
    "INT32": [-(2**31), 2**31 - 1],
    "INT48": [-(2**47), 2**47 - 1],
    "INT64": [-(2**63), 2**63 - 1],
    "FP32": [-0.0, 1e-45, 0.1, 3.4028235e38, np.inf, -np.inf, np.nan, *range(20)],
    "FP16": [-0.0, 0.1, np.inf],
    "BF16": [-1.5, np.nan],
    "FP8E4M3": [448, -0.5],
}


@pytest.mark.parametrize("compiler", [["gcc", "-std=c99"], ["g++", "-std=c++17"]])
def test_every_type_and_any_name_compiles_to_the_same_bits(compiler, tmp_path):
    g = Block("1.1")
    names = ["int", "main", "exp", "0", "a/b", "a_b", "*/ #error", HOSTILE, "é\\\n", "??/"]
    for name, (dtype, values) in zip(names, EDGES.items(), strict=True):
        g.op("IDENTITY", [g.input(array(values, dtype), dtype)], dtype, [len(values)], name)
    tosapy.run_test(g.load(), inputs=g.values, dump=tmp_path, format="c")
    entries = json.loads((tmp_path / "index.json").read_text())["tensors"]
    identifiers = [entry["identifier"] for entry in entries if entry["name"] in names]
    writes = "".join(f"fwrite({name}, sizeof {name}, 1, out);" for name in identifiers)
    (tmp_path / "bench.c").write_text(
        '#include <stdio.h>\n#include "tensors.h"\n#include "tensors.h"\n'
        f'int main(void) {{ FILE *out = fopen("bits", "wb"); {writes} return fclose(out); }}\n'
    )
    call(*compiler, *STRICT, "bench.c", "-o", "bench", folder=tmp_path)
    call("./bench", folder=tmp_path)
    wanted = b"".join(np.array(values, NUMPY[dtype]).tobytes() for dtype, values in EDGES.items())
    assert (tmp_path / "bits").read_bytes() == wanted
