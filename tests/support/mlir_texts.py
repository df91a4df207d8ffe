"""Small MLIR files for the tests, and one-line ways to make more."""

import tosapy

I8, I32 = "tensor<2xi8>", "tensor<2xi32>"


def function(arguments, body, result):
    """`body` defines %r, of the type `result`. Its first line is line 2."""
    return f"func.func @main({arguments}) -> {result} {{\n{body}\nreturn %r : {result}\n}}\n"


def unary(operation, source, result=None):
    result = result or source
    return function(f"%x: {source}", f"%r = {operation} : ({source}) -> {result}", result)


def const(name, literal, stated, key="values"):
    return f'{name} = "tosa.const"() <{{{key} = {literal} : {stated}}}> : () -> {stated}'


def shape(name, sizes):
    literal = f"dense<{sizes}> : tensor<{len(sizes)}xindex>"
    return f"{name} = tosa.const_shape {{values = {literal}}} : () -> !tosa.shape<{len(sizes)}>"


def load(text, **options):
    return tosapy.load(text.encode(), **options)


def run(text, *inputs):
    """The one output."""
    (output,) = tosapy.Interpreter(load(text)).run(list(inputs)).values()
    return output


# y = clamp(rescale(fully_connected(pad(transpose(x))))), as LLVM 16 prints it.
OLD_LAYER = """module {
  func.func @forward(%arg0: tensor<2x1xi8>) -> tensor<1x2xi8> {
    %0 = "tosa.const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
    %1 = "tosa.transpose"(%arg0, %0) : (tensor<2x1xi8>, tensor<2xi32>) -> tensor<1x2xi8>
    %2 = "tosa.const"() {value = dense<[[0, 0], [0, 1]]> : tensor<2x2xi64>} : () -> tensor<2x2xi64>
    %3 = "tosa.pad"(%1, %2) {quantization_info = #tosa.pad_quant<input_zp = 5>}
      : (tensor<1x2xi8>, tensor<2x2xi64>) -> tensor<1x3xi8>
    %4 = "tosa.const"() {value = dense<"0x0102030405FA"> : tensor<2x3xi8>} : () -> tensor<2x3xi8>
    %5 = "tosa.const"() {value = dense<100> : tensor<2xi32>} : () -> tensor<2xi32>
    %6 = "tosa.fully_connected"(%3, %4, %5)
      {quantization_info = #tosa.conv_quant<input_zp = 1, weight_zp = 0>}
      : (tensor<1x3xi8>, tensor<2x3xi8>, tensor<2xi32>) -> tensor<1x2xi32> loc("net/fc")
    %7 = "tosa.rescale"(%6) {double_round = false, input_zp = 0 : i32, output_zp = -3 : i32,
      multiplier = array<i32: 1073741824>, shift = array<i32: 31>, per_channel = false,
      scale32 = true} : (tensor<1x2xi32>) -> tensor<1x2xi8>
    %8 = "tosa.clamp"(%7) {max_fp = 0.0 : f32, max_int = 1000 : i64, min_fp = 0.0 : f32,
      min_int = 60 : i64} : (tensor<1x2xi8>) -> tensor<1x2xi8>
    return %8 : tensor<1x2xi8>
  }
}
"""

# Adds `step` to a variable `count` times, through a call. The loop uses values from around it.
LOOP = """#site = loc("net.py":7:2)
!s = tensor<i32>
module attributes {tosa.fbs_version = "1.0.2d"} {
  tosa.variable @total = dense<100> : tensor<i32>
  func.func private @add(%a: !s, %b: !s) -> !s {
    %0 = tosa.add %a, %b : (!s, !s) -> !s loc(#layer)
    return %0 : !s
  }
  func.func @main(%count: !s {tosa.tensor_name = "count"}, %step: !s) -> !s {
    %one = tosa.const values(dense<1> : !s) : () -> !s
    %0 = tosa.while_loop (%i = %one) : (!s) -> !s {
      %1 = tosa.greater_equal %count, %i : (!s, !s) -> tensor<i1>
      tosa.yield %1 : tensor<i1>
    } do {
    ^bb0(%i: !s):
      %1 = tosa.variable_read @total : !s
      %2 = func.call @add(%1, %step) : (!s, !s) -> !s
      tosa.variable_write @total, %2 : !s
      %3 = func.call @add(%i, %one) : (!s, !s) -> !s
      tosa.yield %3 : !s
    }
    %4 = tosa.variable_read @total : !s
    return %4 : !s
  }
}
#layer = loc(fused<"folded">["net/sum"(#site), "bias"])
"""

# What torch-mlir's LayerNorm and embedding do: f64 inside, i64 outside, and weights in a trailer.
WIDE = """module {
  func.func @main(%x: tensor<?x2xf32>) -> (tensor<?x1xf32>, tensor<?xi64>) {
    %w = "tosa.const"() <{values = dense_resource<w.0> : tensor<1x2xf32>}> : () -> tensor<1x2xf32>
    %0 = tosa.add %x, %w : (tensor<?x2xf32>, tensor<1x2xf32>) -> tensor<?x2xf32>
    %1 = tosa.cast %0 : (tensor<?x2xf32>) -> tensor<?x2xf64>
    %2 = tosa.reduce_sum %1 {axis = 1 : i32} : (tensor<?x2xf64>) -> tensor<?x1xf64>
    %3 = tosa.cast %2 : (tensor<?x1xf64>) -> tensor<?x1xf32>
    %4 = tosa.argmax %0 {axis = 1 : i32, nan_mode = IGNORE} : (tensor<?x2xf32>) -> tensor<?xi64>
    return %3, %4 : tensor<?x1xf32>, tensor<?xi64>
  }
}
{-#
  dialect_resources: { builtin: { w.0: "0x040000000000803F00000040" } }
#-}
"""

SAMPLES = (OLD_LAYER, LOOP, WIDE)
