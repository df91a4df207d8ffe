"""`run --each`, `--labels` and `--stats`, against NumPy's answers."""

import contextlib
import csv
import json
import time

import numpy as np
import pytest
from graphs import Block, accumulator, addition, counting_loop

import tosapy
from tosapy.conformance.processes import spread
from tosapy.interpreter import engine

X = np.random.default_rng(0).integers(-128, 128, (12, 8)).astype(np.int8)
DOUBLED = np.clip(2 * X.astype(int), -128, 127)


@pytest.fixture
def doubler(tmp_path):
    g = Block()
    g.rescale(g.input(X[:1], "INT8", "x"), "INT8", "INT8", [1, 8], [1 << 30], [29], name="y")
    return g.write_test(tmp_path / "test")


def saved(path, array):
    path.parent.mkdir(exist_ok=True)
    np.save(path, array)
    return path


@pytest.mark.parametrize(
    "stack", [X, X[:, None], np.asfortranarray(X), X.astype(">i4")], ids=lambda x: ""
)
def test_outputs_are_stacked_as_the_samples_are(stack, doubler, tmp_path, cli):
    printed = cli(
        "run", doubler, "--each", saved(tmp_path / "a=b.npy", stack), "-o", tmp_path / "o"
    )
    assert printed == "Ran 12 samples.\n"
    found = np.load(tmp_path / "o" / "out0.npy")
    assert found.dtype == np.int8
    assert found.tolist() == DOUBLED.reshape(stack.shape).tolist()


def test_bare_bytes_go_in_and_come_out(doubler, tmp_path, cli):
    X.tofile(tmp_path / "x.bin")
    for format in ("bin", "hex"):
        cli("run", doubler, "--each", tmp_path / "x.bin", "-o", tmp_path, "--format", format)
    expected = DOUBLED.astype(np.int8).tobytes()
    assert (tmp_path / "out0.bin").read_bytes() == expected
    assert bytes.fromhex((tmp_path / "out0.hex").read_text()) == expected


def test_a_folder_runs_in_natural_order_and_a_bad_file_costs_only_itself(doubler, tmp_path, cli):
    for number, row in enumerate(X):
        saved(tmp_path / "set" / f"img{number}.npy", row)
    (tmp_path / "set" / "img0.npy").write_bytes(b"\x93NUMPY")
    saved(tmp_path / "set" / "img10.npy", X[0, :5])
    (tmp_path / "set" / "._img1.npy").write_text("a Mac's")
    (tmp_path / "set" / "notes.txt").write_text("")
    printed = cli("run", doubler, "--each", tmp_path / "set", "-o", tmp_path / "o", status=2)
    assert "FAILED sample 0 (img0.npy)" in printed and "FAILED sample 10 (img10.npy)" in printed
    assert "2 of 12 samples failed" in printed and "'notes.txt'" in printed
    expected = DOUBLED.copy()
    expected[[0, 10]] = 0
    assert np.load(tmp_path / "o" / "out0.npy").tolist() == expected.tolist()


def test_an_unpredictable_sample_is_named_and_other_inputs_stay_fixed(tmp_path, cli):
    test = addition().write_test(tmp_path / "test")
    a = saved(tmp_path / "a.npy", np.array([[1, 2], [2**31 - 1, 0], [3, 4]], np.int32))
    printed = cli("run", test, "--each", f"a={a}", "-o", tmp_path, status=4)
    assert "FAILED sample 1: unpredictable" in printed
    assert np.load(tmp_path / "out0.npy").tolist() == [[11, 22], [0, 0], [13, 24]]
    assert "--each NAME=PATH" in cli("run", test, "--each", a, status=2)
    short = saved(tmp_path / "b.npy", np.zeros((2, 2), np.int32))
    assert "'b' has 2" in cli("run", test, "--each", f"a={a}", "--each", short, status=2)


def test_variables_keep_their_state_and_skip_a_failed_sample():
    result = tosapy.run_test(accumulator().load(), each=np.array([[1], [2**31 - 1], [5]]), jobs=2)
    assert result.outputs["y"].tolist() == [[101], [0], [106]]
    assert (result.verdict, [failure.index for failure in result.failures]) == ("failed", [1])


def test_any_iterable_will_do(doubler):
    def refilled():
        buffer = np.empty(8, np.int8)
        for row in X:
            buffer[:] = row
            yield buffer

    forms = [refilled(), ({"x": x} for x in X), [[x] for x in X], {"x": iter(X)}, X.tolist()]
    for each in forms:
        assert tosapy.run_test(doubler, each=each).outputs["y"].tolist() == DOUBLED.tolist()
    pairs = zip(X[:, :2], X[:, 2:4], strict=True)
    sums = tosapy.run_test(addition().load(), each=pairs).outputs["y"]
    assert sums.tolist() == (X[:, :2].astype(int) + X[:, 2:4]).tolist()


def test_an_interrupted_run_leaves_the_old_outputs(doubler, tmp_path):
    def broken():
        yield from X
        raise ValueError("the loader's own")

    old = saved(tmp_path / "o" / "out0.npy", [7])
    with pytest.raises(ValueError, match="loader's own"):
        tosapy.run_test(doubler, each=broken(), output_dir=old.parent)
    assert list(old.parent.iterdir()) == [old] and np.load(old).tolist() == [7]


def test_helpers_take_part_and_the_order_holds(doubler, monkeypatch):
    monkeypatch.setattr(spread, "_SECONDS_ALONE", 0)
    monkeypatch.setattr(spread, "_SECONDS_WORTH_HELP", 0)
    helped, run = [], spread.Pool.run

    def counting(pool, chunk):
        helped.extend((reply := run(pool, chunk))[0])
        return reply

    def until_helped():
        deadline = time.monotonic() + 100
        while len(helped) < 30 and time.monotonic() < deadline:
            time.sleep(0.01)
            yield from X

    monkeypatch.setattr(spread.Pool, "run", counting)
    found = tosapy.run_test(tosapy.load(doubler / "test.json"), each=until_helped(), jobs=2)
    assert len(helped) >= 30
    assert (found.outputs["y"].reshape(-1, *X.shape) == DOUBLED).all()


LABELS = [3, 0, 7, 1, 2, 2, 5, 6, 0, 4, 1, 7]
LABELS[:4] = DOUBLED[:4].argmax(1).tolist()
LABEL_FILES = {
    "lines.txt": "".join(f"{label}\r\n" for label in LABELS) + "\r\n",
    "row.csv": ", ".join(map(str, LABELS)),
    "savetxt.txt": "# label\n" + "".join(f"{label:.18e}\n" for label in LABELS),
    "pandas.csv": ",0\n" + "".join(f"{at},{label}\n" for at, label in enumerate(LABELS)),
    "excel.csv": "\ufeffMy set;;\n;;\nscore;Label;file\n"
    + "".join(f'0,5;{label},0;"s{at}.png"\n' for at, label in enumerate(LABELS)),
    "shuffled.txt": "".join(f"val/s{at}.JPEG {LABELS[at]}\n" for at in reversed(range(12))),
    "printed.txt": np.array2string(np.array(LABELS), max_line_width=12),
    "ids.csv": "Id,label\n" + "".join(f"{at},{x}\n" for at, x in enumerate(LABELS, 1)),
    "list.json": json.dumps(LABELS),
    "one-hot.csv": "".join(",".join(map(str, row)) + "\n" for row in np.eye(8, dtype=int)[LABELS]),
}


def test_labels_as_people_save_them(doubler, tmp_path):
    for number, row in enumerate(X):
        saved(tmp_path / "set" / f"s{number}.npy", row)
    for name, text in LABEL_FILES.items():
        (tmp_path / name).write_bytes(text.encode())
    files = [tmp_path / name for name in LABEL_FILES]
    ranking = np.argsort(-DOUBLED, kind="stable").tolist()
    top1, top5 = (sum(x in row[:k] for x, row in zip(LABELS, ranking, strict=True)) for k in (1, 5))
    assert 0 < top1 < top5 < 12
    for labels in [*files, LABELS, saved(tmp_path / "labels.npy", LABELS)]:
        found = tosapy.run_test(doubler, each=tmp_path / "set", labels=labels).accuracy
        assert (found.top1, found.top5) == (top1 / 12, top5 / 12), labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n" * 11, "11 labels for 12 samples"),
        ("1\n" * 11 + "8\n", "counted from 1?"),
        ("1\n" * 11 + "1.5\n", "label 11 is 1.5"),
        ("a,1\n" * 6 + "b,\n" + "a,1\n" * 5, "has no class number"),
        ("id,label\n" + "7,cat\n" * 12, "not 'cat'"),
        ("label\nN/A\n" + "1\n" * 11, "'N/A' has no class number"),
        ("id\n" + "1\n" * 12, "add a column 'label'"),
        ("0\n" + "1\n" * 12, "13 labels for 12 samples; if the first line is the header"),
        ("index,label\n" + "".join(f"{11 - at},1\n" for at in range(12)), "out of order"),
        ("3,4\n" * 12, "2 columns hold numbers"),
        ("cat\n" * 12, "should be class numbers"),
    ],
)
def test_bad_labels_are_refused_before_the_run(text, message, doubler, tmp_path, cli):
    (tmp_path / "labels.csv").write_text(text)
    flags = ["--each", saved(tmp_path / "x.npy", X), "--labels", tmp_path / "labels.csv"]
    assert message in cli("run", doubler, *flags, "-o", tmp_path / "o", status=2)
    assert not (tmp_path / "o").exists()


def test_what_is_wrong_with_every_sample_is_said_once(doubler, tmp_path, cli):
    def refusal(array, *flags):
        return cli("run", doubler, "--each", saved(tmp_path / "out0.npy", array), *flags, status=2)

    assert "[N, 1, 8] or [N, 8], not [12, 5]" in refusal(X[:, :5])
    assert refusal(X / 2).count("should be int8") == 1
    assert "no samples" in refusal(X[:0])
    assert "refusing to overwrite" in refusal(X, "-o", tmp_path)
    assert "use .json or .csv" in refusal(X, "--stats", tmp_path / "s.txt")
    assert "cannot write" in refusal(X, "--stats", tmp_path / "out0.npy" / "s.csv")


def test_statistics_are_numpys(doubler, tmp_path, cli):
    for name in ("s.json", "s.csv"):
        cli("run", doubler, "--each", saved(tmp_path / "x.npy", X), "--stats", tmp_path / name)
    rows = json.loads((tmp_path / "s.json").read_text())["tensors"]
    table = list(csv.DictReader((tmp_path / "s.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == [row["name"] for row in table] == ["x", "y"]
    for row, values in zip(rows + table, [X, DOUBLED] * 2, strict=True):
        expected = [values.min(), values.max(), values.mean(), np.isin(values, [-128, 127]).mean()]
        assert [float(row[key]) for key in ("min", "max", "mean", "saturated")] == expected


def test_statistics_of_floats_loops_and_one_test(tmp_path):
    g = Block()
    g.op("RECIPROCAL", [g.input([1, 1], "FP16", "x")], "FP16", [2], "=y")
    each = np.array([[0, 2], [np.nan, -4]], np.float16)
    (y,) = tosapy.run_test(
        g.load(), each=each, stats=tmp_path / "s.csv", dump_pattern="y"
    ).statistics
    assert (y.min, y.max, y.mean, y.saturated, y.not_finite) == (-0.25, 0.5, 0.125, 0.25, 2)
    assert "'=y," in (tmp_path / "s.csv").read_text()
    tosapy.run_test(counting_loop(4).load(), inputs=[0], stats=tmp_path / "s.json")
    rows = {row["name"]: row for row in json.loads((tmp_path / "s.json").read_text())["tensors"]}
    assert (rows["body/next"]["count"], rows["body/next"]["mean"]) == (4, 2.5)


def test_conform_prepares_a_shared_graph_once_and_no_state_leaks(tmp_path, monkeypatch):
    from tosapy.conformance.batch.jobs import Task, find_jobs
    from tosapy.conformance.batch.worker import run_job

    for name in "abcd":
        accumulator().write_test(tmp_path / name, np.array([101], np.int32))
    changed = tmp_path / "d" / "test.json"  # to start at 109, in as many bytes
    changed.write_text(changed.read_text().replace("100", "109"))
    validated, validate = [], engine.validate
    monkeypatch.setattr(engine, "validate", lambda *given: validated.append(1) or validate(*given))
    verdicts = [run_job(Task(), job, None).verdict for job in find_jobs([tmp_path])]
    assert verdicts == ["passed", "passed", "passed", "failed"]
    assert len(validated) == 2


@pytest.mark.parametrize(
    ("header", "row", "refusal"),
    [
        ("file,label", "S{n}.JPG,{label}", None),
        ("file,class,notes", "clips/s{n}.mp3,{label},", None),
        ("predicted,label,path", "{guess},{label},C:\\set\\s{n}.h5", None),
        (
            "file,ground_truth,predicted_label",
            "s{n},{label},{guess}",
            "'ground_truth', 'predicted_",
        ),
        ("file,x,y,class", "s{n},1,2,{label}", "3 columns hold numbers"),
        ("file,label,label", "s{n},{label},{guess}", "and no other"),
        ("file,class,fold", "s{n},cat,1", "'class' should hold class numbers"),
        ("file,predicted_class", "s{n},{guess}", "if those are the true ones"),
        ("file,label", "image{n}.jpg,{label}", "'file' should name each sample once"),
        ("file,label", "s{label}.jpg,{label}", "should name each sample once"),
        ("fold,label", "s{n},1,{label}", "its header has 2 cells, and its rows 3"),
        ("file name label fold", "s{n} {label} 1", "its header has 4 cells"),
        ("class_1,class_0", "0,1", "out of order"),
        (",label", "{n},{label}", "numbers the rows out of order"),
        ("", "{n},{label}", "numbers the rows out of order"),
    ],
)
def test_labels_are_never_guessed(header, row, refusal, doubler, tmp_path):
    for number, sample in enumerate(X):
        saved(tmp_path / "set" / f"s{number}.npy", sample)
    guesses, order = DOUBLED.argmax(1), sorted(range(12), key=str)
    rows = [row.format(n=n, label=LABELS[n], guess=guesses[n]) for n in order]
    (tmp_path / "labels.csv").write_text("\n".join([header, *rows]))
    with pytest.raises(tosapy.TosaError, match=refusal) if refusal else contextlib.nullcontext():
        found = tosapy.run_test(doubler, each=tmp_path / "set", labels=tmp_path / "labels.csv")
        assert found.accuracy.top1 == np.mean(guesses == LABELS)
