func.func @main(%x: tensor<?x4xf32>) -> tensor<?xi64> {
  %0 = tosa.clamp %x {min_val = 0.0 : f32, max_val = 6.0 : f32}
    : (tensor<?x4xf32>) -> tensor<?x4xf32> loc("net/relu6")
  %1 = tosa.argmax %0 {axis = 1 : i32} : (tensor<?x4xf32>) -> tensor<?xi64> loc("net/class")
  return %1 : tensor<?xi64>
}
