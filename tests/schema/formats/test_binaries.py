"""Binaries from another writer: flatc's of each version, and ones that unfold without end."""

import json
from pathlib import Path

import flatbuffers
import pytest

import tosapy
from tosapy.schema.formats.binary_reader import read_binary
from tosapy.schema.formats.binary_writer import write_binary
from tosapy.schema.spec import layouts, old_layouts
from tosapy.schema.spec.versions import LABELS

FLATC = Path(__file__).with_name("flatc")
CENSUSES = [
    ("0.60", old_layouts.V0_60),
    ("0.60", old_layouts.V0_70),
    ("0.80", old_layouts.V0_80),
    ("0.90", old_layouts.V0_90),
    ("1.0-pre", old_layouts.V1_0_PRE),
    ("1.0-pre-late", old_layouts.V1_0_PRE_LATE),
    ("1.1", layouts.V1_0),
    ("1.1", layouts.V1_1),
]


def content(name):
    return (FLATC / f"{name}.tosa").read_bytes()


def said(fields):
    """Fields in the words of a census."""
    return [
        word
        for name, value in fields.items()
        for word in (name, json.dumps(value, default=list, separators=(",", ":")))
    ]


@pytest.mark.parametrize(("name", "layout"), CENSUSES)
def test_every_number_and_field_means_what_the_schema_says(name, layout):
    document, unknown = read_binary(memoryview(content(f"census_{name}")), layout)
    assert unknown == []
    block = document["regions"][0]["blocks"][0]
    for operator in block["operators"]:
        subject = operator.get("op") or operator["attribute_type"].removesuffix("Attribute")
        assert [subject, *said(operator.get("attribute", {}))] == operator["outputs"][0].split()
    for tensor in block["tensors"]:
        assert said({k: v for k, v in tensor.items() if k != "name"}) == tensor["name"].split()
    listed = {operator.get("op", "UNKNOWN") for operator in block["operators"]}
    numbers = layout.enums["Op"].numbers
    if name == "1.1":  # the draft may append operators after its census
        numbers = {op: number for op, number in numbers.items() if number < len(listed)}
    assert listed == set(numbers)
    written = memoryview(b"".join(write_binary(document, layout)))
    assert read_binary(written, layout)[0] == document


@pytest.mark.parametrize(
    ("name", "version"), [*((f"extremes_{v}", v) for v in LABELS), ("size_prefixed", "1.0")]
)
def test_a_graph_of_each_version_runs(name, version):
    graph = tosapy.load(content(name))
    outputs = {name: x.tolist() for name, x in tosapy.Interpreter(graph).run([[1, 9]]).items()}
    assert (graph.version, outputs) == (version, {"maximum": [5, 9], "minimum": [1, 5]})


@pytest.mark.parametrize("name", ["early_2025_add", "early_2025_constant"])
def test_fp32_of_early_2025_is_not_read_as_fp16(name):
    with pytest.raises(tosapy.UnsupportedError, match=r"March 2025.*fp32 there, but fp16"):
        tosapy.load(content(name))
    assert str(tosapy.load(content(name), version="1.0").inputs[0].dtype) == "fp16"


def test_the_size_of_a_constant_shows_a_later_draft_and_an_early_one():
    assert str(tosapy.load(content("draft_fp16")).inputs[0].dtype) == "fp16"
    document = tosapy.load(content("draft_fp16")).document
    block = document["regions"][0]["blocks"][0]
    block["shapes"] = []
    for tensor in block["tensors"]:
        tensor["shape"] = (8,)
    block["tensors"][1]["data"] = memoryview(bytes(8 * 4))
    with pytest.raises(tosapy.UnsupportedError, match="March 2025"):
        tosapy.load(b"".join(write_binary(document, layouts.V1_0)))


@pytest.mark.parametrize(
    "data",
    [
        content("before_0.60"),
        content("before_0.60").replace(b"TOSA", bytes(4)),
        b"{version: {}, blocks: []}",
        b"{version: {_major: 0, _minor: 51}, regions: []}",
    ],
    ids=["binary", "no identifier", "JSON", "stamped"],
)
def test_a_file_from_before_0_60_is_called_that(data):
    with pytest.raises(tosapy.UnsupportedError, match=r"from before 0\.60"):
        tosapy.load(data)


def table(builder, fields):
    builder.StartObject(max(fields) + 1)
    for slot, offset in fields.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    return builder.EndObject()


def vector(builder, offsets):
    builder.StartVector(4, len(offsets), 4)
    for offset in offsets:
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def shared_tables(builder):
    return [table(builder, {0: builder.CreateString("t")})] * 200


def shared_numbers(builder):
    builder.StartVector(4, 2000, 4)
    for _ in range(2000):
        builder.PrependInt32(1)
    return [table(builder, {1: builder.EndVector()})]


def overlapping_names(builder):
    """Each length is also text of the name before it."""
    builder.StartVector(4, 1024, 4)
    for _ in range(1024):
        builder.PrependInt32(0x800)
    first = builder.EndVector() - 4
    return [table(builder, {0: first - 4 * step}) for step in range(30)]


@pytest.mark.parametrize(
    ("tensors", "blocks"), [(shared_tables, 200), (shared_numbers, 200), (overlapping_names, 1)]
)
def test_a_small_file_cannot_describe_far_more_than_it_holds(tensors, blocks):
    builder = flatbuffers.Builder()
    block = table(builder, {2: vector(builder, tensors(builder))})
    region = table(builder, {1: vector(builder, [block] * blocks)})
    builder.Finish(table(builder, {1: vector(builder, [region])}), b"TOSA")
    with pytest.raises(tosapy.FormatError, match="far more than its size"):
        tosapy.load(builder.Output())
