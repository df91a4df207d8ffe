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

# As IREE tests an operator. The branch that is not taken has a check that would fail.
CHECKED = """!v = tensor<2xf32>
func.func @root() {
  %x = util.unfoldable_constant dense<[4.0, 9.0]> : !v
  %y = util.optimization_barrier %x : !v
  %r = tosa.rsqrt %y : (!v) -> !v
  check.expect_almost_eq_const(%r, dense<[0.5, 0.3333]> : !v) : !v
  %near = arith.constant dense<[0.51, 0.34]> : !v
  check.expect_almost_eq(%r, %near, atol 1.0e-3, rtol 2.0e-2) : !v
  %above = tosa.greater %x, %r : (!v, !v) -> tensor<2xi1>
  check.expect_all_true(%above) : tensor<2xi1>
  %yes = util.unfoldable_constant dense<true> : tensor<i1>
  %path = util.unfoldable_constant 1 : i32
  %s = tosa.cond_if %yes : tensor<i1> -> !v {
    check.expect_true(%path) : i32
    %0 = tosa.abs %x : (!v) -> !v
    check.expect_eq_const(%0, dense<[4.0e0, 9.0e0]> : !v) : !v
    tosa.yield %0 : !v
  } else {
    check.expect_false(%path) : i32
    tosa.yield %r : !v
  }
  check.expect_eq(%s, %y) : !v
  return
}
"""

# As `mlir-runner` times and prints, here what is cut from 1 to 12 and put together again.
PRINTED = """func.func private @rtclock() -> f64
func.func private @printMemrefI32(memref<*xi32>)
func.func @kernel(%x: tensor<3x4xi32>) -> f64 {
  %start = call @rtclock() : () -> f64
  %c1 = arith.constant 1 : index
  %0 = tensor.extract_slice %x[0, %c1] [2, 2] [2, 2] : tensor<3x4xi32> to tensor<2x2xi32>
  %1 = tensor.collapse_shape %0 [[0, 1]] : tensor<2x2xi32> into tensor<4xi32>
  %2 = tensor.expand_shape %1 [[0, 1]] output_shape [1, 4] : tensor<4xi32> into tensor<1x4xi32>
  %3 = tensor.concat dim(0) %2, %x : (tensor<1x4xi32>, tensor<3x4xi32>) -> tensor<4x4xi32>
  %4 = builtin.unrealized_conversion_cast %3 : tensor<4x4xi32> to tensor<4x4xi32>
  %5 = torch_c.from_builtin_tensor %4 : tensor<4x4xi32> -> !torch.vtensor<[4,4],si32>
  %6 = torch_c.to_builtin_tensor %5 : !torch.vtensor<[4,4],si32> -> tensor<4x4xi32>
  %end = call @rtclock() : () -> f64
  %time = arith.subf %end, %start : f64
  %7 = bufferization.to_buffer %6 : tensor<4x4xi32> to memref<4x4xi32>
  %8 = memref.cast %7 : memref<4x4xi32> to memref<*xi32>
  call @printMemrefI32(%8) : (memref<*xi32>) -> ()
  return %time : f64
}
func.func @main() -> i32 {
  %x = arith.constant dense<[[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12]]> : tensor<3x4xi32>
  %time = call @kernel(%x) : (tensor<3x4xi32>) -> f64
  vector.print str "seconds: "
  vector.print %time : f64
  %status = arith.constant 0 : i32
  return %status : i32
}
"""

# A bug report: a command, operations without a function, and the compiler's message.
REPORT = """This crashes, e.g. with:
```sh
$ mlir-opt --canonicalize bug.mlir
```
```mlir
%z = "tosa.const"() {value = dense<1> : tensor<1x2x1xi32>} : () -> tensor<1x2x1xi32>
%1 = "tosa.max_pool2d"(%0) {kernel = [2, 2], pad = [0, 0, 0, 1], stride = [2, 2]}
  : (tensor<1x3x4x1xi32>) -> tensor<1x1x2x1xi32>
%2 = "tosa.reduce_prod"(%1) {axis = 1 : i64} : (tensor<1x1x2x1xi32>) -> tensor<1x1x2x1xi32>
%3 = "tosa.reshape"(%2) {new_shape = [1, 1, 2]} : (tensor<1x1x2x1xi32>) -> tensor<1x1x2xi32>
%4 = "tosa.matmul"(%3, %z) : (tensor<1x1x2xi32>, tensor<1x2x1xi32>) -> tensor<1x1x1xi32>
```
bug.mlir:2:6: error: 'tosa.max_pool2d' op failed to verify
%1 = "tosa.max_pool2d"(%0) {kernel = [2, 2], pad = [0, 0, 0, 1], stride = [2, 2]}
     ^
bug.mlir:2:6: note: see current operation: %1 = "tosa.abs"(%0) : (tensor<i8>) -> tensor<i8>
"""

# Two dumps of a compiler, with the names and scales that TensorFlow records.
DUMPS = """// -----// IR Dump After Lowering //----- //
!q = tensor<2x!quant.uniform<i8<-127:127>:f32, 5.0E-1:-3>>
func.func @main(%x: !q) -> !q attributes {tf.entry_function = {inputs = "a", outputs = "b"}} {
  %0 = tosa.reverse %x {axis = 0 : i32} : (!q) -> !q
  return %0 : !q
}
// -----// IR Dump After Outlining //----- //
func.func @rest(%x: tensor<2x!quant.uniform<u8:f32, 0.25>>,
                %y: tensor<2x!quant.uniform<i8:f32:0, {1.0, 2.0}>>) {
  return
}
"""

SAMPLES = (OLD_LAYER, LOOP, WIDE, CHECKED, PRINTED, REPORT, DUMPS)
