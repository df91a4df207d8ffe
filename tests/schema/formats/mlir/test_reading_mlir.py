import random
from collections import Counter

import numpy as np
import pytest
from mlir_texts import I8, I32, LOOP, OLD_LAYER, SAMPLES, const, function, load, run, unary
from mutating import exercise, mutate

import tosapy

NAN_FIRST = np.array([np.nan, 1], "f4")


@pytest.mark.parametrize(
    "operation",
    [
        '"tosa.argmax"(%x) <{axis = 0 : i32, nan_mode = #tosa.nan_mode<IGNORE> : i32}>',
        '"tosa.argmax"(%x) {axis = 0 : i64, nan_mode = "IGNORE", a.b = affine_map<(d) -> (d)>}',
        "tosa.argmax %x {axis = 0 : i32, nan_mode = IGNORE}",
        "tosa.argmax %x axis(0) nan_mode<IGNORE>",
        "tosa.argmax // a comment\n %x axis ( 0x0 ) {nan_mode = #tosa<nan_mode IGNORE>}",
    ],
)
def test_every_form_of_an_operation(operation):
    assert run(unary(operation, "tensor<2xf32>", "tensor<i32>"), NAN_FIRST) == 1


def test_a_default_may_be_left_out():
    assert run(unary("tosa.argmax %x axis(0)", "tensor<2xf32>", "tensor<i32>"), NAN_FIRST) == 0


def test_the_spelling_from_before_1_0():
    graph = load(OLD_LAYER)
    assert graph.version == "1.0-pre"
    assert tosapy.check(graph) == []
    # [11, 21, 5] less 1, times [1, 2, 3] and [4, 5, -6], plus 100, is 162 and 216.
    assert run(OLD_LAYER, [[11], [21]]).tolist() == [[162 // 2 - 3, 216 // 2 - 3]]
    assert run(OLD_LAYER, [[1], [1]]).tolist() == [[60, 60]]


def test_loops_calls_variables_and_aliases():
    graph = load(LOOP)
    assert [tensor.name for tensor in graph.inputs] == ["count", "TosaInput_1"]
    interpreter = tosapy.Interpreter(graph)
    assert [interpreter.run([3, 7])["TosaOutput_0"] for _ in range(2)] == [121, 142]
    assert interpreter.variables == {"total": 142}


@pytest.mark.parametrize(
    "conditional",
    [
        "tosa.cond_if %c -> (T) { tosa.yield %x : T } else { NEGATED(%x) }",
        "tosa.cond_if %c : tensor<i1> -> T { tosa.yield %x : T } else { NEGATED(%x) }",
        "tosa.cond_if %c (%a = %x) : tensor<i1> (T) -> T { ^bb0(%a: T): tosa.yield %a : T }"
        " else { ^bb0(%b: T): NEGATED(%b) }",
        '"tosa.cond_if"(%c, %x) ({ ^bb0(%a: T): "tosa.yield"(%a) : (T) -> () },'
        " { ^bb0(%b: T): NEGATED(%b) }) : (tensor<i1>, T) -> T",
    ],
)
def test_every_form_of_a_conditional(conditional):
    for name in ("%x", "%b"):
        negated = f"%n = tosa.bitwise_not {name} : (T) -> T\ntosa.yield %n : T"
        conditional = conditional.replace(f"NEGATED({name})", negated)
    text = function("%c: tensor<i1>, %x: T", f"%r = {conditional}", "T").replace("T", I8)
    assert [run(text, flag, [1, 2]).tolist() for flag in (True, False)] == [[1, 2], [-2, -3]]


@pytest.mark.parametrize(
    ("literal", "stated", "values"),
    [
        ("dense<[[1, -2], [255, 0x10]]>", "2x2xi8", [[1, -2], [-1, 16]]),
        ("dense<[1, // one > zero\n 2]>", "2xi16", [1, 2]),
        ("dense<-7>", "3xi4", [-7] * 3),
        ('dense<"0x0F0109">', "3xi4", [-1, 1, -7]),
        ('dense<"0xFEFFFFFFFFFF010000000000">', "2xi48", [-2, 1]),
        ('dense<"0x0201">', "3xi16", [258] * 3),
        ("dense<[true, false]>", "2xi1", [True, False]),
        ('dense<"0x0501">', "9xi1", [1, 0, 1, 0, 0, 0, 0, 0, 1]),
        ('dense<"0x010001">', "3xi1", [1, 0, 1]),
        ('dense<"0xFF">', "20xi1", [1] * 20),
        ("dense<[0xFC00, 1.5e+00, -0.25]>", "3xf16", [-np.inf, 1.5, -0.25]),
        ("dense<0x7F800000>", "1xf32", [np.inf]),
        ("dense<1.00390625>", "1xbf16", [1.0]),
        ('dense<"0x0107">', "2xf4E2M1FN", [0.5, 6.0]),
        ("sparse<[[0, 1], [1, 0]], [5, 6]>", "2x2xi8", [[0, 5], [6, 0]]),
        ("sparse<[[0], [2]], 1.5>", "3xf32", [1.5, 0, 1.5]),
        ('dense<["0x01", "0xFF"]>', "2x!tosa.mxint8", [1, -1]),
        ("sparse<>", "2xi8", [0, 0]),
    ],
)
def test_every_form_of_a_constant(literal, stated, values):
    stated = f"tensor<{stated}>"
    assert run(function("", const("%r", literal, stated), stated)).tolist() == values


def test_a_block_scaled_constant_makes_the_graph_1_1():
    scaled = "tensor<32x!tosa.block_scaled<BLOCK_SHAPE_32:f8E8M0FNU:f4E2M1FN%s>>"
    literal = f"dense<{scaled % ', {0.25}'} : [{', '.join(['6.0 : f4E2M1FN'] * 32)}]>"
    body = f"""%0 = tosa.const values({literal}) : () -> {scaled % ""}
        %r = tosa.cast %0 : ({scaled % ""}) -> tensor<32xf32>"""
    text = function("", body, "tensor<32xf32>")
    assert (load(text).version, run(text).tolist()) == ("1.1", [1.5] * 32)


def test_tensors_have_the_names_of_the_file():
    names = [operator.outputs[0] for operator in load(OLD_LAYER).operators]
    assert {"%1", "%3", "%6", "%7:multiplier", "TosaOutput_0"} <= set(names)
    inlined = {tensor.name for block in load(LOOP).blocks for tensor in block.tensors}
    assert {"add/%0", "add_2/%0"} <= inlined


def test_an_argument_may_be_returned_and_a_value_twice():
    text = f"""func.func @f(%x: {I32}) -> ({I32}, {I32}, {I32}) {{
        %0 = tosa.abs %x : ({I32}) -> {I32}
        return %x, %0, %0 : {I32}, {I32}, {I32} }}"""
    outputs = tosapy.Interpreter(load(text)).run([[-1, 2]])
    assert [x.tolist() for x in outputs.values()] == [[-1, 2], [1, 2], [1, 2]]
    assert list(outputs) == ["TosaOutput_0", "TosaOutput_1", "TosaOutput_2"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_as_editors_save_it(encoding):
    text = ("//  TOSA, café\n" * 500 + OLD_LAYER).replace("\n", "\r\n")
    assert len(tosapy.load(text.encode(encoding)).operators) == len(load(OLD_LAYER).operators)


def named(*headers):
    body = f"(%x: {I32}) -> {I32} {{ return %x : {I32} }}"
    return "\n".join(f"func.func {header}{body}" for header in headers)


def test_which_function_runs():
    assert load(named("@a", "@forward", "@main")).function == "main"
    assert load(named("@a", "@forward")).function == "forward"
    assert load(named("private @a", '@"b c"')).function == "b c"
    assert load(named("@a", "@main"), function="@a").function == "a"
    with pytest.raises(tosapy.InputError, match="--function NAME: 'a', 'b'"):
        load(named("@a", "@b", "private @c"))
    with pytest.raises(tosapy.InputError, match="did you mean 'layer'"):
        load(named("@layer"), function="layr")


def test_another_dialect_stops_only_the_functions_that_reach_it():
    text = unary('linalg.generic {a = "}"} ins(%x) { ^bb0: }', I32) + named("@pure")
    assert load(text, function="pure").inputs
    with pytest.raises(tosapy.UnsupportedError, match=r"line 2, column 6: linalg\.generic is not"):
        load(text)


def constant(literal, stated=I8):
    return function("", const("%r", literal, stated), stated)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (unary("tosa.abs %y", I32), "line 2, column 15: the value %y is not defined"),
        (unary("tosa.abss %x", I32), "line 2, column 6: .*did you mean 'tosa.abs'"),
        (unary("tosa.abs %x,", I32), "line 2, column 19: expected a value such as %0, but found"),
        (unary("tosa.reverse %x", I32), "needs the attribute axis"),
        (unary("tosa.reverse %x axis(0.5)", I32), "0.5 in axis, which must fit i32"),
        (unary("tosa.reverse %x axis(0) backwards(true)", I32), "no attribute 'backwards'"),
        (unary("tosa.reduce_max %x {axis = 0, nan_mod = IGNORE}", I32), "mean 'nan_mode'"),
        (unary("tosa.reduce_max %x axis(0) nan_mode<SKIP>", I32), "PROPAGATE or IGNORE.*SKIP"),
        (unary("tosa.abs %x", I32).replace(f"({I32})", f"({I8})"), "stated as tensor<2xi8>"),
        (unary("tosa.abs %x", I32).replace("%r", "%x"), "%x is defined twice"),
        (unary("tosa.abs %x", I32)[:-3], "line 3, .*but found the end of the file"),
        (unary("tosa.abs %x", "!t"), "line 1, column 21: the type alias !t is not defined"),
        (unary("call @missing(%x)", I32), "there is no function @missing"),
        (constant("dense<[1, 2, 3]>"), r"list of 3 does not have the shape \[2\]"),
        (constant("dense<[[1], [2]]>"), "does not have the shape"),
        (constant("dense<[1, 256]>"), "'256' is not a value of i8"),
        (constant("dense<[1, 2.5]>"), "'2.5' is not a value of i8"),
        (constant('dense<"0x010203">'), "3 bytes, but 2 elements of i8 take 2"),
        (constant('dense<"0x01ZZ">'), "not pairs of hex digits"),
        (constant("sparse<[[2]], [1]>"), "outside the shape"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_bad_input_gets_its_line_and_column(text, message):
    with pytest.raises(tosapy.FormatError, match=message) as caught:
        load(text)
    assert str(caught.value).startswith("line ")


def test_a_mistake_in_a_new_file_is_not_taken_for_an_old_spelling():
    add = f"%r = tosa.add %x, %0 : (tensor<1x2xi32>, {I32}) -> tensor<1x2xi32>"
    new, old = (
        function(
            "%x: tensor<1x2xi32>", f"{const('%0', 'dense<5>', I32, key)}\n{add}", "tensor<1x2xi32>"
        )
        for key in ("values", "value")
    )
    assert run(old, [[1, 2]]).tolist() == [[6, 7]]
    with pytest.raises(tosapy.IllegalGraphError, match="ranks must be equal"):
        run(new, [[1, 2]])


@pytest.mark.parametrize("key", ["__elided__", "left_out"])
def test_elided_constants_stop_only_a_run(key):
    graph = load(constant(f"dense_resource<{key}>"))
    facts = tosapy.info(graph)
    assert (facts["legal"], facts["elided_constants"], tosapy.check(graph)) == (True, 1, [])
    with pytest.raises(tosapy.UnsupportedError, match=r"line 2\) was elided"):
        tosapy.Interpreter(graph)


def doubling_calls(depth):
    text = named("private @f0")
    for level in range(1, depth + 1):
        call = f"call @f{level - 1}(%s) : ({I32}) -> {I32}"
        body = f"%0 = {call.replace('%s', '%x')}\n%r = {call.replace('%s', '%0')}"
        text += function(f"%x: {I32}", body, I32).replace("@main", f"private @f{level}")
    return text.replace(f"private @f{depth}", "@main")


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("module {" * 100_000, "nesting"),
        ("#a = " + "[" * 100_000, "nesting"),
        ("!a = " + "tensor<" * 100_000, "nesting"),
        (doubling_calls(70), "nesting"),
        (doubling_calls(50), "memory"),
        (constant("dense<1>", "tensor<1000000x1000000xi8>"), "memory"),
    ],
    ids=["regions", "lists", "types", "calls", "inlining", "splat"],
)
def test_limits(text, limit):
    with pytest.raises(tosapy.LimitError, match=f"--max-{limit}"):
        load(text)


def test_a_function_cannot_call_itself():
    with pytest.raises(tosapy.UnsupportedError, match="@main calls itself"):
        load(unary("call @main(%x)", I32))


def test_damaged_text_gives_a_result_or_a_tosa_error():
    generator = random.Random(0)
    outcomes = Counter(exercise(mutate(text.encode(), generator)) for text in SAMPLES * 70)
    assert outcomes.keys() >= {"ran", "FormatError", "IllegalGraphError", "UnsupportedError"}


def test_nan_never_wins_in_text_from_before_nan_mode():
    """As LLVM 19 lowers it."""
    values = '%c = "tosa.const"() <{value = dense<1> : tensor<i8>}> : () -> tensor<i8>'
    text = unary("tosa.argmax %x {axis = 0 : i32}", "tensor<2xf32>", "tensor<i32>")
    assert run(text.replace("{\n", f"{{\n{values}\n", 1), NAN_FIRST) == 1


def test_a_bool_is_a_bound_of_clamp_which_is_then_illegal():
    clamp = "tosa.clamp %x {min_val = false, max_val = true}"
    (violation,) = tosapy.check(load(unary(clamp, "tensor<2xi1>", "tensor<2xi1>")))
    assert violation.rule == "operand_types"


@pytest.mark.parametrize(("literal", "power"), [("5.877472e-39", -127), ("8.9e-39", -126)])
def test_the_least_block_scale_is_rounded_to_nearest(literal, power):
    kind = "tensor<1xf8E8M0FNU>"
    body = f'%0 = "tosa.const"() <{{values = dense<{literal}> : {kind}}}> : () -> {kind}'
    text = f"func.func @main() -> {kind} {{\n{body}\nreturn %0 : {kind}\n}}"
    assert run(text).astype(float).tolist() == [2.0**power]


@pytest.mark.parametrize("frame", ["```mlir\n{}\n```\n", "warning: it is slow\n\n{}"])
def test_a_fence_or_a_title_is_passed_over(frame):
    assert (
        load(frame.format(LOOP)).document
        == load(f"\n{LOOP}" if "`" in frame else f"\n\n{LOOP}").document
    )
