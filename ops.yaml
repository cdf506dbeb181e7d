# The op table. Each op is written here once; docs/op-table.md describes the schema and the language.

# ---- Elementwise: arithmetic

add:
  doc: Sum, with broadcasting.
  onnx: Add
  types: number
  inputs: [a, b]
  variadic: true
  formula: y = a + b
  example: add([-1.5, 0.25, 2], [4, -2, 2]) == [2.5, -1.75, 4]
  covers: [Sentis.Add, Barracuda.Add, MagmaDNN.AddOp]

sub:
  doc: Difference, with broadcasting.
  onnx: Sub
  types: number
  inputs: [a, b]
  variadic: true
  formula: y = a - b
  example: sub([-1.5, 0.25, 2], [4, -2, 2]) == [-5.5, 2.25, 0]
  covers: [Sentis.Sub, Barracuda.Sub]

mul:
  doc: Product, with broadcasting.
  onnx: Mul
  types: number
  inputs: [a, b]
  variadic: true
  formula: y = a * b
  example: mul([-1.5, 0.25, 2], [4, -2, 2]) == [-6, -0.5, 4]
  covers: [Sentis.Mul, Barracuda.Mul, MagmaDNN.ProductOp]

div:
  doc: Quotient, with broadcasting. Integers truncate toward zero.
  onnx: Div
  types: number
  inputs: [a, b]
  variadic: true
  formula: y = a / b
  example: div([-1.5, 0.25, 2], [4, -2, 2]) == [-0.375, -0.125, 1]
  covers: [Sentis.Div, Barracuda.Div, MagmaDNN.DivOp]

pow:
  doc: Power, with broadcasting.
  onnx: Pow
  called: ^
  types: number
  inputs: [x, y]
  variadic: true
  formula: z = pow(x, y)
  derivatives:
    x: 0 if y == 0 else dz * (y * x ^ (y - 1))
    y: 0 if x == 0 and y >= 0 else dz * (z * log(x))
  samples:
    - T[n, m], T[m]
    - T[n, m], i32[n, 1]
    - T[n], 2
    - T[n], -0.5
    - 2.5, T[n]
  example: pow([2, 9], [3, 0.5]) == [8, 3]
  covers: [Sentis.Pow, Barracuda.Pow]

pow_scalar:
  doc: Power with a constant exponent.
  onnx: Pow
  types: float
  inputs: [x]
  attributes: {exponent: number}
  formula: y = x ^ exponent
  samples:
    - T[n, m], exponent=3
    - T[n], exponent=1.7
  example: pow_scalar([4, 9], exponent=1.5) == [8, 27]
  covers: [Barracuda.Pow, MagmaDNN.PowOp]
  library: [exponent=2, exponent=3, exponent=0.5, exponent=-0.5, exponent=-1]

mod:
  doc: The remainder with the sign of the divisor, or with `fmod` that of the dividend.
  onnx: Mod
  called: "%"
  types: number
  inputs: [a, b]
  attributes: {fmod: false}
  formula: |
    rest = fmod(a, b)
    y = rest + b if not fmod and (rest < 0 and b > 0 or rest > 0 and b < 0) else rest
    if is_float(y) and not fmod:
      y = _signed_like(y, b)
  example: mod(i32([-7, 7]), i32([2, -2])) == [1, -1]
  covers: [Sentis.Mod]

_signed_like:
  doc: Gives a zero the sign of b, which every other x already has.
  inputs: [x, b]
  formula: y = _copysign(x, b)
  derivatives: {x: dy, b: 0}

fmod:
  doc: The remainder with the sign of the dividend.
  onnx: Mod
  types: number
  inputs: [a, b]
  formula: y = fmod(a, b)
  derivatives:
    a: dy
    b: -dy * round((a - y) / b)
  example: fmod([-7.5, 7.5], [2, -2]) == [-1.5, 1.5]
  covers: [Sentis.FMod]

_floor_div:
  doc: The quotient, rounded down.
  called: //
  types: number
  inputs: [a, b]
  formula: |
    rest = fmod(a, b)
    whole = round((a - rest) / b) if is_float(rest) else a / b
    y = whole - 1 if rest < 0 and b > 0 or rest > 0 and b < 0 else whole
  derivatives: {a: 0, b: 0}

add_n:
  doc: The sum of any number of inputs, with broadcasting.
  onnx: Sum
  types: number
  inputs: [a, b]
  variadic: true
  formula: y = a + b
  samples:
    - T[n, m], T[n, m], T[n, m]
    - T[n, 1], T[m]
  example: add_n([1, 2], [10], [100, 200]) == [111, 212]
  covers: [Sentis.Sum, Barracuda.Add, MagmaDNN.SumOp]

mean_n:
  doc: The mean of any number of inputs, with broadcasting.
  onnx: Mean
  types: float
  inputs: [data...]
  body: y = (add_n(data[:-1]...) + data[-1]) / len(data) if len(data) > 1 else data[0]
  samples:
    - T[n, m], T[n, m], T[n, m]
    - T[n, 1], T[m]
  example: mean_n([1, 2], [10], [100, 201]) == [37, 71]
  covers: [Sentis.Mean, Barracuda.Mean]

scalar_mad:
  doc: s * x + b, for two numbers.
  types: number
  inputs: [x]
  attributes: {s: 1, b: 0}
  formula: y = s * x + b
  samples:
    - T[n, m], s=3, b=-2
    - T[n], s=0.25
  example: scalar_mad([-1.5, 0.25, 2], s=2, b=1) == [-2, 1.5, 5]
  covers: [Sentis.ScalarMad, MagmaDNN.ScalarProductOp]

square:
  doc: x * x.
  types: number
  inputs: [x]
  formula: y = x * x
  derivatives:
    x: dy * (2 * x)
  example: square([-1.5, 0.25, 2]) == [2.25, 0.0625, 4]
  covers: [Sentis.Square]

reciprocal:
  doc: 1 / x.
  onnx: Reciprocal
  types: float
  inputs: [x]
  formula: y = 1 / x
  derivatives:
    x: -dy * y * y
  example: reciprocal([-1.5, 0.25, 2]) == [-0.66666667, 4, 0.5]
  covers: [Sentis.Reciprocal, Barracuda.Reciprocal]

maximum:
  doc: The largest input, or NaN if any is. A tie shares the gradient.
  onnx: Max
  called: max
  types: number
  inputs: [a, b]
  variadic: true
  formula: y = maximum(a, b)
  derivatives:
    a: 0 if a < b else dy / 2 if a == b else dy
    b: 0 if b < a else dy / 2 if a == b else dy
  example: maximum([-1.5, 0.25, 2], [4, -2, 2]) == [4, 0.25, 2]
  covers: [Sentis.Max, Barracuda.Max]

minimum:
  doc: The smallest input, or NaN if any is. A tie shares the gradient.
  onnx: Min
  called: min
  types: number
  inputs: [a, b]
  variadic: true
  formula: y = minimum(a, b)
  derivatives:
    a: 0 if a > b else dy / 2 if a == b else dy
    b: 0 if b > a else dy / 2 if a == b else dy
  example: minimum([-1.5, 0.25, 2], [4, -2, 2]) == [-1.5, -2, 2]
  covers: [Sentis.Min, Barracuda.Min]

abs:
  doc: Absolute value.
  onnx: Abs
  types: number
  inputs: [x]
  formula: y = abs(x)
  derivatives:
    x: dy if x > 0 else -dy if x < 0 else 0
  example: abs([-1.5, 0.25, 2]) == [1.5, 0.25, 2]
  covers: [Sentis.Abs, Barracuda.Abs]

neg:
  doc: Negation.
  onnx: Neg
  types: number
  inputs: [x]
  formula: y = -x
  example: neg([-1.5, 0.25, 2]) == [1.5, -0.25, -2]
  covers: [Sentis.Neg, Barracuda.Neg, MagmaDNN.NegativeOp]

sign:
  doc: -1, 0 or 1, or NaN for NaN.
  onnx: Sign
  types: number
  inputs: [x]
  formula: y = 1 if x > 0 else -1 if x < 0 else x
  derivatives:
    x: 0
  example: sign([-1.5, 0.25, 2]) == [-1, 1, 1]
  covers: [Sentis.Sign]

round:
  doc: Rounds to the nearest whole number, and a tie to the even one.
  onnx: Round
  types: float
  inputs: [x]
  formula: y = round(x)
  example: round([0.5, 1.5, -2.5, 2.7]) == [0, 2, -2, 3]
  covers: [Sentis.Round]

floor:
  doc: Rounds down.
  onnx: Floor
  types: float
  inputs: [x]
  formula: y = floor(x)
  example: floor([-1.5, 0.25, 2]) == [-2, 0, 2]
  covers: [Sentis.Floor, Barracuda.Floor]

ceil:
  doc: Rounds up.
  onnx: Ceil
  types: float
  inputs: [x]
  formula: y = -floor(-x)
  example: ceil([-1.5, 0.25, 2]) == [-1, 1, 2]
  covers: [Sentis.Ceil, Barracuda.Ceil]

clip:
  doc: Holds x between min and max, either of which may be left out. At a limit the gradient goes to x.
  onnx: Clip
  types: number
  inputs: [x, optional min, optional max]
  formula: |
    raised = (min if x < min or min != min else x) if given(min) else x
    y = (max if raised > max or max != max else raised) if given(max) else raised
  samples:
    - T[n, m], min=-1, max=2
    - T[n], max=0.5
    - T[n, m], T[], T[m]
  example: clip([-1.5, 0.25, 2], min=-1, max=1) == [-1, 0.25, 1]
  covers: [Sentis.Clip, Barracuda.Clip]

where:
  doc: Picks x where the condition is not zero, and y elsewhere.
  onnx: Where
  inputs: [condition, x, y]
  formula: z = x if condition else y
  samples:
    - bool[n, m], T[n, m], T[m]
    - i32[n, 1], T[n, m], 0
  example: where(bool([1, 0]), [1, 2], [3, 4]) == [1, 4]
  covers: [Sentis.Where]

cast:
  doc: Converts the type. A float becomes an integer by truncating and saturating, and NaN becomes 0.
  onnx: Cast
  inputs: [x]
  attributes:
    to: {one_of: [f32, f64, f16, i64, i32, i8, u8, bool]}
    # ONNX has these two for types that are not supported.
    saturate: true
    round_mode: up
  formula: y = cast(x, to)
  samples:
    - T[n, m], to="f64"
    - i32[n, m], to="f32"
    - i64[n], to="bool"
    - T[n], to="i32"
    - T[n], to="i8"
    - T[n], to="f16"
    - f16[n], to="f32"
    - u8[n], to="i64"
  example: cast([-2.9, 2.9], to="i32") == [-2, 2]
  covers: [Sentis.Cast]

stop_gradient:
  doc: The input, with a gradient of zero.
  types: float
  inputs: [x]
  formula: y = stop_gradient(x)
  example: stop_gradient([-1.5, 0.25, 2]) == [-1.5, 0.25, 2]
  covers: [MagmaDNN.needs_grad]

identity:
  doc: The input as it is.
  onnx: Identity
  types: any
  inputs: [x]
  formula: y = x
  example: identity([-1.5, 0.25, 2]) == [-1.5, 0.25, 2]
  covers: [Sentis.MemCopy, Barracuda.Copy]

quantize_linear:
  doc: x / y_scale, rounded with ties to even, plus y_zero_point, held within the type. The scale is one number, one
    for each position along the axis, or one for each block.
  onnx: QuantizeLinear
  types: {T: [float, f16, i32], Z: [u8, i8, index]}
  inputs:
    x: T[D...]
    y_scale: S[P...]
    y_zero_point: optional Z[O...]
  attributes:
    <<: &quantization
      axis: int = 1
      block_size: int = 0
    output_dtype: string = "i8" if given(y_zero_point) and Z == "i8" else "u8"
    saturate: true
    precision: string = S if S == "f16" or is_float(y_scale) else T if is_float(x) else "f32"
  require:
    precision == "f32" or precision == "f64" or precision == "f16": precision must be a float type, but is {precision}
  body: |
    # float32 divides float16 values with enough bits that rounding the quotient again is exact.
    wide = "f32" if precision == "f16" else precision
    step = cast(cast(_spread(y_scale, D, axis, block_size), to=precision), to=wide)
    zero = cast(_spread(y_zero_point, D, axis, block_size), to=wide) if given(y_zero_point) else 0
    quotient = cast(cast(cast(cast(x, to=precision), to=wide) / step, to=precision), to=wide)
    y = cast(round(quotient) + zero, to=output_dtype)
  samples:
    - T[n, m], 0.05, 100
    - T[a, n, m], T[n], i8[n]
    - T[n, 2 * m], T[n, m], block_size=2, output_dtype="i8"
  example: quantize_linear([0.25, 0.75, 200, -9], 0.5, 10) == [10, 12, 255, 0]

dequantize_linear:
  doc: (x - x_zero_point) * x_scale. The scale is one number, one for each position along the axis, or one for each
    block.
  onnx: DequantizeLinear
  types: {T: float, Q: [u8, i8, i32], Z: [u8, i8, index]}
  inputs:
    x: Q[D...]
    x_scale: T[P...]
    x_zero_point: optional Z[O...]
  attributes:
    <<: *quantization
    output_dtype: string = T
  body: |
    steps = cast(x, to="i32")
    if given(x_zero_point):
      steps = steps - cast(_spread(x_zero_point, D, axis, block_size), to="i32")
    y = cast(steps * _spread(x_scale, D, axis, block_size), to=output_dtype)
  samples:
    - u8[n, m], T[], u8[]
    - i8[a, n, m], T[m], i8[m], axis=-1
    - i32[3 * n, m], T[n, m], axis=0, block_size=3
  example: dequantize_linear(u8([0, 130]), [0.5], u8([128])) == [-64, 1]
  covers: [Sentis.DequantizeLinear]
  library:
    - like: u8[4096], T[], u8[]
      open: [D]
      as: {D: "[prod(D)]"}
      tied: {P: "[]", O: "[]"}
      when: prod(P) == 1 and prod(O) == 1

_spread:
  doc: A quantisation parameter, made to broadcast to the shape of the data.
  inputs:
    x: T[P...]
  attributes: {D: ints, axis: int, block_size: int}
  define:
    is_single: block_size == 0 and same(prod(P), 1)
    along: upto(len(D)) == axis % len(D)
    wanted: "[D[axis]] if block_size == 0 else (D + block_size - 1) // block_size if along else D"
  require:
    is_single or -len(D) <= axis and axis < len(D): there is no axis {axis}
    is_single or len(P) == len(wanted) and all(P == wanted): the scale should have the shape {wanted}, but has {P}
    block_size >= 0: block_size cannot be negative, but is {block_size}
  body: |
    if block_size == 0:
      y = reshaped(x, [] if is_single else D if along else 1)
    else:
      y[i...] = x[i // block_size if along else i] for i in D

# ---- Elementwise: functions

sqrt:
  doc: Square root.
  onnx: Sqrt
  types: float
  inputs: [x]
  formula: y = sqrt(x)
  derivatives:
    x: dy / (2 * y)
  example: sqrt([0.25, 9]) == [0.5, 3]
  covers: [Sentis.Sqrt, Barracuda.Sqrt]

rsqrt:
  doc: 1 / sqrt(x).
  types: float
  inputs: [x]
  formula: y = 1 / sqrt(x)
  derivatives:
    x: -0.5 * dy * y * y * y
  example: rsqrt([0.25, 9]) == [2, 0.33333333]

exp:
  doc: Exponential.
  onnx: Exp
  types: float
  inputs: [x]
  formula: y = exp(x)
  derivatives:
    x: dy * y
  example: exp([-1.5, 0.25, 2]) == [0.22313016, 1.2840254, 7.3890561]
  covers: [Sentis.Exp, Barracuda.Exp]

_decay:
  doc: exp(x), for x that is not above zero.
  types: float
  inputs: [x]
  formula: y = _decay(x)
  derivatives:
    x: dy * y

expm1:
  doc: exp(x) - 1, exact near zero.
  types: float
  inputs: [x]
  formula: y = expm1(x)
  derivatives:
    x: dy * (y + 1)
  example: expm1([-1.5, 0.25, 2]) == [-0.77686984, 0.28402542, 6.3890561]

log:
  doc: Natural logarithm.
  onnx: Log
  types: float
  inputs: [x]
  formula: y = log(x)
  derivatives:
    x: dy / x
  example: log([0.25, 9]) == [-1.3862944, 2.1972246]
  covers: [Sentis.Log, Barracuda.Log, MagmaDNN.LogOp]

log1p:
  doc: log(1 + x), exact near zero.
  types: float
  inputs: [x]
  formula: y = log1p(x)
  derivatives:
    x: dy / (1 + x)
  example: log1p([0.25, 9]) == [0.22314355, 2.3025851]

_rough_erf:
  doc: erf(x), within 5e-7.
  types: float
  inputs: [x]
  formula: y = _rough_erf(x)
  derivatives: &of_erf
    x: dy * (2 / sqrt(pi) * _decay(-x * x))

erf:
  doc: Error function.
  onnx: Erf
  types: float
  inputs: [x]
  formula: y = erf(x)
  derivatives: *of_erf
  example: erf([-1.5, 0.25, 2]) == [-0.96610515, 0.27632639, 0.99532227]
  covers: [Sentis.Erf]

sin:
  doc: Sine.
  onnx: Sin
  types: float
  inputs: [x]
  formula: y = sin(x)
  derivatives:
    x: dy * cos(x)
  example: sin([-1.5, 0.25, 2]) == [-0.99749499, 0.24740396, 0.90929743]
  covers: [Sentis.Sin]

cos:
  doc: Cosine.
  onnx: Cos
  types: float
  inputs: [x]
  formula: y = cos(x)
  derivatives:
    x: -dy * sin(x)
  example: cos([-1.5, 0.25, 2]) == [0.070737202, 0.96891242, -0.41614684]
  covers: [Sentis.Cos]

tan:
  doc: Tangent.
  onnx: Tan
  types: float
  inputs: [x]
  formula: y = tan(x)
  derivatives:
    x: dy * (1 + y * y)
  example: tan([-1.5, 0.25, 2]) == [-14.10142, 0.25534192, -2.1850399]
  covers: [Sentis.Tan]

asin:
  doc: Inverse sine.
  onnx: Asin
  types: float
  inputs: [x]
  formula: y = asin(x)
  derivatives:
    x: dy / sqrt((1 - x) * (1 + x))
  example: asin([-0.9, 0.25]) == [-1.1197695, 0.25268026]
  covers: [Sentis.Asin]

acos:
  doc: Inverse cosine.
  onnx: Acos
  types: float
  inputs: [x]
  formula: y = acos(x)
  derivatives:
    x: -dy / sqrt((1 - x) * (1 + x))
  example: acos([-0.9, 0.25]) == [2.6905658, 1.3181161]
  covers: [Sentis.Acos]

atan:
  doc: Inverse tangent.
  onnx: Atan
  types: float
  inputs: [x]
  formula: y = atan(x)
  derivatives:
    x: dy / (1 + x * x)
  example: atan([-1.5, 0.25, 2]) == [-0.98279372, 0.24497866, 1.1071487]
  covers: [Sentis.Atan]

sinh:
  doc: Hyperbolic sine.
  onnx: Sinh
  types: float
  inputs: [x]
  formula: |
    is_far = abs(x) > 20  # there exp(x) may overflow before the result does
    growth = expm1(abs(x) - 2 if is_far else abs(x))
    y = _copysign((growth + 1) * (exp(2) / 2) if is_far else 0.5 * (growth + growth / (growth + 1)), x)
  derivatives:
    x: dy * cosh(x)
  example: sinh([-1.5, 0.25, 2]) == [-2.1292795, 0.25261232, 3.6268604]
  covers: [Sentis.Sinh]

cosh:
  doc: Hyperbolic cosine.
  onnx: Cosh
  types: float
  inputs: [x]
  formula: |
    is_far = abs(x) > 20
    growth = exp(abs(x) - 2 if is_far else abs(x))
    y = growth * (exp(2) / 2) if is_far else 0.5 * growth + 0.5 / growth
  derivatives:
    x: dy * sinh(x)
  example: cosh([-1.5, 0.25, 2]) == [2.3524096, 1.0314131, 3.7621957]
  covers: [Sentis.Cosh]

asinh:
  doc: Inverse hyperbolic sine.
  onnx: Asinh
  types: float
  inputs: [x]
  formula: |
    is_far = abs(x) > 1e9  # there the square may overflow
    rest = abs(x) - 1 if is_far else abs(x) + x * x / (1 + sqrt(1 + x * x))
    y = _copysign(log1p(rest) + (log(2) if is_far else 0), x)
  derivatives:
    x: dy / sqrt(1 + x * x)
  example: asinh([-1.5, 0.25, 2]) == [-1.1947632, 0.24746646, 1.4436355]
  covers: [Sentis.Asinh]

acosh:
  doc: Inverse hyperbolic cosine.
  onnx: Acosh
  types: float
  inputs: [x]
  formula: |
    is_far = x > 1e9
    rest = x - 1 if is_far else x - 1 + sqrt((x - 1) * (x + 1) if x >= 1 else -1)
    y = log1p(rest) + (log(2) if is_far else 0)
  derivatives:
    x: dy / sqrt((x - 1) * (x + 1))
  example: acosh([1, 2.5]) == [0, 1.5667992]
  covers: [Sentis.Acosh]

atanh:
  doc: Inverse hyperbolic tangent.
  onnx: Atanh
  types: float
  inputs: [x]
  formula: y = _copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)
  derivatives:
    x: dy / ((1 - x) * (1 + x))
  example: atanh([-0.9, 0.25]) == [-1.4722195, 0.25541281]
  covers: [Sentis.Atanh]

_copysign:
  doc: The magnitude of a, with the sign of b.
  inputs: [a, b]
  formula: y = _copysign(a, b)
  derivatives:
    a: dy * sign(a) * _copysign(1, b)
    b: 0

tanh:
  doc: Hyperbolic tangent.
  onnx: Tanh
  types: float
  inputs: [x]
  formula: y = tanh(x)
  derivatives:
    x: dy * (1 - y * y)
  example: tanh([-1.5, 0.25, 2]) == [-0.90514825, 0.24491866, 0.96402758]
  covers: [Sentis.Tanh, Barracuda.Tanh, OperationsSpan.TanhOutput, OperationsSpan.TanhInputGradient, MagmaDNN.TanhOp]

# ---- Elementwise: activations

relu:
  doc: Rectifier, with slope beta above zero. Its gradient at zero is zero.
  onnx: Relu
  types: number
  inputs: [x]
  attributes: {beta: 1}
  formula: y = beta * max(x, 0)
  keeps_order: beta > 0
  derivatives:
    x: 0 if (y if beta > 0 else x) <= 0 else beta * dy
  samples:
    - T[n, m]
    - T[n], beta=-1.5
  example: relu([-1.5, 0.25, 2]) == [0, 0.25, 2]
  covers: [Sentis.Relu, Barracuda.Relu, OperationsSpan.ReLUOutput, OperationsSpan.ReLUInputGradient, MagmaDNN.ReluOp]

relu6:
  doc: Holds x between 0 and 6. At either limit the gradient is zero.
  types: float
  inputs: [x]
  formula: y = _held(x, 0, 6)
  example: relu6([-1, 2, 7]) == [0, 2, 6]
  covers: [Sentis.Relu6, Barracuda.Relu6]

_held:
  doc: x held between two numbers, with no gradient at either.
  inputs: [x]
  attributes: {least: number, most: number}
  formula: y = min(max(x, least), most)
  derivatives:
    x: 0 if y <= least or y >= most else dy

leaky_relu:
  doc: Slope alpha below zero and beta above. Its gradient at zero is alpha.
  onnx: LeakyRelu
  types: float
  inputs: [x]
  attributes: {alpha: 0.01, beta: 1}
  formula: y = beta * x if x > 0 else alpha * x
  derivatives:
    x: beta * dy if (y if alpha >= 0 and beta > 0 else x) > 0 else alpha * dy
  samples:
    - T[n, m]
    - T[n], alpha=-0.2, beta=1.5
  example: leaky_relu([-1.5, 0.25, 2]) == [-0.015, 0.25, 2]
  covers: [Sentis.LeakyRelu, Barracuda.LeakyRelu, OperationsSpan.LeakyReLUOutput, OperationsSpan.LeakyReLUInputGradient]

prelu:
  doc: Like leaky_relu, with a tensor of slopes that broadcasts to x.
  onnx: PRelu from 7
  types: float
  inputs: [x, slope]
  formula: y = x if x > 0 else slope * x
  samples:
    - T[a, n, h, w], T[n, 1, 1]
    - T[n, m], T[m]
  example: prelu([[-2, 3], [4, -8]], [0.5, 0.25]) == [[-1, 3], [4, -2]]
  covers: [Sentis.PRelu, Barracuda.PRelu]

thresholded_relu:
  doc: x where it is above alpha, and 0 elsewhere.
  onnx: ThresholdedRelu
  types: float
  inputs: [x]
  attributes: {alpha: 1}
  formula: y = x if x > alpha else 0
  samples:
    - T[n, m]
    - T[n], alpha=-0.5
  example: thresholded_relu([-1.5, 0.25, 2]) == [0, 0, 2]
  covers: [Sentis.ThresholdedRelu]

shrink:
  doc: Moves x toward zero by the bias, and gives 0 within lambd of zero.
  onnx: Shrink
  types: float
  inputs: [x]
  attributes: {bias: 0, lambd: 0.5}
  formula: y = x + bias if x < -lambd else x - bias if x > lambd else 0
  samples:
    - T[n, m]
    - T[n], bias=0.5, lambd=1
  example: shrink([-1.5, 0.25, 2], bias=0.25) == [-1.25, 0, 1.75]
  covers: [Sentis.Shrink]

elu:
  doc: Exponential linear unit.
  onnx: Elu
  types: float
  inputs: [x]
  attributes: {alpha: 1}
  formula: y = x if x > 0 else alpha * expm1(x)
  derivatives:
    x: dy if x > 0 else dy * (y + alpha)
  samples:
    - T[n, m]
    - T[n], alpha=0.5
  example: elu([-1.5, 0.25, 2]) == [-0.77686984, 0.25, 2]
  covers: [Sentis.Elu, Barracuda.Elu]

celu:
  doc: Exponential linear unit whose slope is continuous.
  onnx: Celu
  types: float
  inputs: [x]
  attributes: {alpha: 1}
  require:
    alpha != 0: alpha cannot be 0
  formula: y = x if x > 0 else alpha * expm1(x / alpha)
  derivatives:
    x: dy if x > 0 else dy * (y / alpha + 1)
  samples:
    - T[n, m]
    - T[n], alpha=2
  example: celu([-1.5, 0.25, 2], alpha=2) == [-1.0552669, 0.25, 2]
  covers: [Sentis.Celu]

selu:
  doc: Scaled exponential linear unit.
  onnx: Selu
  types: float
  inputs: [x]
  attributes: {alpha: 1.6732631921768188, gamma: 1.0507010221481323}
  formula: y = gamma * elu(x, alpha)
  derivatives:
    x: gamma * dy if x > 0 else dy * (y + gamma * alpha)
  samples:
    - T[n, m]
    - T[n], alpha=2, gamma=0.5
  example: selu([-1.5, 0.25, 2]) == [-1.3658144, 0.26267526, 2.101402]
  covers: [Sentis.Selu, Barracuda.Selu]

softsign:
  doc: x / (1 + |x|).
  onnx: Softsign
  types: float
  inputs: [x]
  formula: y = x / (1 + abs(x))
  derivatives:
    x: dy / (1 + abs(x)) ^ 2
  example: softsign([-1.5, 0.25, 2]) == [-0.6, 0.2, 0.66666667]
  covers: [Sentis.Softsign, MagmaDNN.SigmoidOp]

hard_sigmoid:
  doc: alpha * x + beta, held between 0 and 1.
  onnx: HardSigmoid
  types: float
  inputs: [x]
  attributes: {alpha: 0.2, beta: 0.5}
  formula: y = _held(alpha * x + beta, 0, 1)
  samples:
    - T[n, m]
    - T[n], alpha=0.5, beta=0.6
  example: hard_sigmoid([-3, 1, 3]) == [0, 0.7, 1]
  covers: [Sentis.HardSigmoid]

hard_swish:
  doc: x times a hard sigmoid that rises from -3 to 3.
  onnx: HardSwish
  types: float
  inputs: [x]
  formula: y = x * _held(x + 3, 0, 6) * (1 / 6)
  derivatives:
    x: 0 if x <= -3 else dy if x >= 3 else dy * (x * (1 / 3) + 0.5)
  example: hard_swish([-1.5, 0.25, 2]) == [-0.375, 0.13541667, 1.6666667]
  covers: [Sentis.HardSwish]

sigmoid:
  doc: Logistic function.
  onnx: Sigmoid
  types: float
  inputs: [x]
  formula: |
    small = _decay(-abs(x))
    y = (small if x < 0 else 1) / (1 + small)
  derivatives:
    x: dy * (y * (1 - y))
  example: sigmoid([-1.5, 0.25, 2]) == [0.18242552, 0.5621765, 0.88079708]
  covers: [Sentis.Sigmoid, Barracuda.Sigmoid, MagmaDNN.SigmoidOp]

swish:
  doc: x * sigmoid(alpha * x).
  onnx: Swish
  types: float
  inputs: [x]
  attributes: {alpha: 1}
  formula: y = x * sigmoid(alpha * x)
  derivatives:
    x: dy * sigmoid(alpha * x) * (1 + alpha * x * sigmoid(-(alpha * x)))
  samples:
    - T[n, m]
    - T[n], alpha=1.7
  example: swish([-1.5, 0.25, 2]) == [-0.27363829, 0.14054413, 1.7615942]
  covers: [Sentis.Swish, Barracuda.Swish]

softplus:
  doc: log(1 + exp(x)).
  onnx: Softplus
  types: float
  inputs: [x]
  formula: y = max(x, 0) + log1p(_decay(-abs(x)))
  derivatives:
    x: dy * sigmoid(x)
  example: softplus([-1.5, 0.25, 2]) == [0.20141328, 0.82593942, 2.126928]
  covers: [Sentis.Softplus]

gelu:
  doc: Gaussian error linear unit, exact or in its tanh form.
  onnx: Gelu
  types: float
  inputs: [x]
  attributes:
    approximate: {one_of: [none, tanh]}
  cases:
    - when: approximate == "none"
      formula: |
        share = 0.5 + 0.5 * _rough_erf(x * sqrt(0.5))
        y = x * share
      derivatives:
        x: dy * (share + x * _decay(-0.5 * x * x) * sqrt(0.5 / pi))
    - define:
        linear: sqrt(8 / pi)
        cubic: 0.044715 * linear
      formula: |
        held = min(max(x, -30), 30)  # the curve is flat by then, and the cube stays finite
        inner = held * (linear + cubic * held ^ 2)
        y = x * sigmoid(inner)
      derivatives:
        x: dy * sigmoid(inner) * (1 + held * (linear + 3 * cubic * held ^ 2) * sigmoid(-inner))
  samples:
    - T[n, m]
    - T[n, m], approximate="tanh"
  example: gelu([-1.5, 0.25, 2]) == [-0.1002108, 0.14967658, 1.9544997]
  covers: [Sentis.Gelu]

gelu_fast:
  doc: The tanh form of gelu.
  onnx: Gelu
  types: float
  inputs: [x]
  formula: y = gelu(x, approximate="tanh")
  example: gelu_fast([-1.5, 0.25, 2]) == [-0.10042842, 0.14967535, 1.9545977]
  covers: [Sentis.GeluFast]

# ---- Comparisons and logic

equal:
  doc: Whether a equals b.
  onnx: Equal
  types: number
  inputs: [a, b]
  formula: y = a == b
  example: equal([1, 2, 3], [2]) == [0, 1, 0]
  covers: [Sentis.Equal, Barracuda.Equal]

greater:
  doc: Whether a is above b.
  onnx: Greater
  types: number
  inputs: [a, b]
  formula: y = a > b
  example: greater([1, 2, 3], [2]) == [0, 0, 1]
  covers: [Sentis.Greater, Barracuda.Greater]

greater_or_equal:
  doc: Whether a is at least b.
  onnx: GreaterOrEqual
  types: number
  inputs: [a, b]
  formula: y = a >= b
  example: greater_or_equal([1, 2, 3], [2]) == [0, 1, 1]
  covers: [Sentis.GreaterOrEqual, Barracuda.GreaterEqual]

less:
  doc: Whether a is below b.
  onnx: Less
  types: number
  inputs: [a, b]
  formula: y = a < b
  example: less([1, 2, 3], [2]) == [1, 0, 0]
  covers: [Sentis.Less, Barracuda.Less]

less_or_equal:
  doc: Whether a is at most b.
  onnx: LessOrEqual
  types: number
  inputs: [a, b]
  formula: y = a <= b
  example: less_or_equal([1, 2, 3], [2]) == [1, 1, 0]
  covers: [Sentis.LessOrEqual, Barracuda.LessEqual]

logical_and:
  doc: Whether neither is zero.
  onnx: And
  types: [bool, number]
  inputs: [a, b]
  formula: y = a and b
  example: logical_and([0, 0, 2, -1], [0, 3, 0, 1]) == [0, 0, 0, 1]
  covers: [Barracuda.LogicalAnd]

logical_or:
  doc: Whether either is not zero.
  onnx: Or
  types: [bool, number]
  inputs: [a, b]
  formula: y = a or b
  example: logical_or([0, 0, 2, -1], [0, 3, 0, 1]) == [0, 1, 1, 1]
  covers: [Barracuda.LogicalOr]

logical_xor:
  doc: Whether just one of them is zero.
  onnx: Xor
  types: [bool, number]
  inputs: [a, b]
  formula: y = (a or b) and not (a and b)
  example: logical_xor([0, 0, 2, -1], [0, 3, 0, 1]) == [0, 1, 1, 0]
  covers: [Barracuda.LogicalXor]

logical_not:
  doc: Whether x is zero.
  onnx: Not
  types: [bool, number]
  inputs: [x]
  formula: y = not x
  example: logical_not([0, 2]) == [1, 0]
  covers: [Sentis.Not, Barracuda.LogicalNot]

is_inf:
  doc: Whether x is infinite.
  onnx: IsInf
  types: float
  inputs: [x]
  attributes: {detect_negative: true, detect_positive: true}
  formula: y = detect_negative and x == -inf or detect_positive and x == inf
  samples:
    - T[n, m]
    - T[n], detect_negative=0
  example: is_inf([1, inf, -inf], detect_negative=0) == [0, 1, 0]
  covers: [Sentis.IsInf]

is_nan:
  doc: Whether x is NaN.
  onnx: IsNaN
  types: float
  inputs: [x]
  formula: y = x != x
  example: is_nan([1, inf]) == [0, 0]
  covers: [Sentis.IsNaN]

bitwise_and:
  doc: The bits that both have.
  onnx: BitwiseAnd
  types: [index, i8, u8]
  inputs: [a, b]
  formula: y = bitwise_and(a, b)
  example: bitwise_and(i32([12, -1]), i32([10, 6])) == [8, 6]
  covers: [Sentis.And]

bitwise_or:
  doc: The bits that either has.
  onnx: BitwiseOr
  types: [index, i8, u8]
  inputs: [a, b]
  formula: y = bitwise_or(a, b)
  example: bitwise_or(i32([12, -1]), i32([10, 6])) == [14, -1]
  covers: [Sentis.Or]

bitwise_xor:
  doc: The bits that just one of them has.
  onnx: BitwiseXor
  types: [index, i8, u8]
  inputs: [a, b]
  formula: y = bitwise_xor(a, b)
  example: bitwise_xor(i32([12, -1]), i32([10, 6])) == [6, -7]
  covers: [Sentis.Xor]

# ---- Reductions

.reduction: &plain_reduction
  types: number
  inputs:
    data: T[K..., R... at reduced]
  outputs:
    y: T[K..., U... at kept]
  attributes:
    axes: ints = []
    keepdims: true
    noop_with_empty_axes: false
  define:
    reduced: axes if len(axes) > 0 or noop_with_empty_axes else upto(rank(data))
    kept: reduced if keepdims else []
    U: repeat(1, len(kept))
  samples:
    - T[n, m], axes=[1]
    - T[a, n, m], axes=[1, 0], keepdims=0

reduce_sum:
  <<: *plain_reduction
  doc: Sum over the given axes, or over all.
  onnx: ReduceSum
  formula: y[k..., u...] += data[k..., r...]
  samples:
    - T[n, m]
    - T[n, m], axes=[0], keepdims=0
    - T[n, m], axes=[-1]
    - T[a, n, b, m], axes=[2, 0], keepdims=0
    - T[a, n, m], axes=[0, 2]
    - T[n], noop_with_empty_axes=1
    - T[a, 2, b, 1, c, 2, h, n], axes=[1, 4, 6]
    - T[]
  example: reduce_sum([[1, -2, 3], [4, 0.5, -6]], axes=[1], keepdims=0) == [2, -1.5]
  covers: [Sentis.ReduceSum, Barracuda.ReduceSum, MagmaDNN.ReduceSumOp]

reduce_mean:
  <<: *plain_reduction
  doc: Mean over the given axes, or over all.
  onnx: ReduceMean
  types: float
  formula: |
    total[k...] += data[k..., r...]
    y[k..., u...] = total[k...] / prod(R)
  example: reduce_mean([[1, -2, 3], [4, 0.5, -6]], axes=[1], keepdims=0) == [0.66666667, -0.5]
  covers: [Sentis.ReduceMean, Barracuda.ReduceMean]

reduce_max:
  <<: *plain_reduction
  doc: The largest value over the given axes, or NaN if there is one. Ties share the gradient.
  onnx: ReduceMax
  formula: y[k..., u...] max= data[k..., r...]
  example: reduce_max([[1, -2, 3], [4, 0.5, -6]], axes=[1], keepdims=0) == [3, 4]
  covers: [Sentis.ReduceMax, Barracuda.ReduceMax]
  library:
    - &trailing_terms
      like: T[512, 512], axes=[1]
      open: [K, R]
      as: {K: "[prod(K)]", R: "[prod(R)]"}
      tied: {reduced: "[1]", kept: "[1]"}
      saves: true
      when: all(reduced % rank(data) >= len(K)) and prod(R) >= 32

reduce_min:
  <<: *plain_reduction
  doc: The smallest value over the given axes, or NaN if there is one. Ties share the gradient.
  onnx: ReduceMin
  formula: y[k..., u...] min= data[k..., r...]
  example: reduce_min([[1, -2, 3], [4, 0.5, -6]], axes=[1], keepdims=0) == [-2, -6]
  covers: [Sentis.ReduceMin, Barracuda.ReduceMin]
  library:
    - *trailing_terms

reduce_prod:
  <<: *plain_reduction
  doc: Product over the given axes, or over all.
  onnx: ReduceProd
  formula: y[k..., u...] *= data[k..., r...]
  example: reduce_prod([[1, -2, 3], [4, 0.5, -6]], axes=[1], keepdims=0) == [-6, -12]
  covers: [Sentis.ReduceProd, Barracuda.ReduceProd]
  library:
    - *trailing_terms

reduce_l1:
  <<: *plain_reduction
  doc: The sum of magnitudes.
  onnx: ReduceL1
  formula: y[k..., u...] += abs(data[k..., r...])
  example: reduce_l1([[1, -2, 3], [4, 0.5, -6]], axes=[1], keepdims=0) == [6, 10.5]
  covers: [Sentis.ReduceL1]

reduce_sum_square:
  <<: *plain_reduction
  doc: The sum of squares.
  onnx: ReduceSumSquare
  formula: y[k..., u...] += square(data[k..., r...])
  example: reduce_sum_square([[1, -2, 3], [4, 0.5, -6]], axes=[1], keepdims=0) == [14, 52.25]
  covers: [Sentis.ReduceSumSquare]

reduce_l2:
  <<: *plain_reduction
  doc: The root of the sum of squares. At zero its gradient is zero.
  onnx: ReduceL2
  types: float
  formula: y = _root(reduce_sum_square(data, axes, keepdims, noop_with_empty_axes))
  example: reduce_l2([[1, -2, 3], [4, 0.5, -6]], axes=[1], keepdims=0) == [3.7416574, 7.2284161]
  covers: [Sentis.ReduceL2]

_root:
  doc: A square root whose gradient at zero is zero.
  inputs: [x]
  formula: y = sqrt(x)
  derivatives:
    x: 0 if y == 0 else dy / (2 * y)

reduce_log_sum:
  <<: *plain_reduction
  doc: The logarithm of the sum.
  onnx: ReduceLogSum
  types: float
  formula: y = log(reduce_sum(data, axes, keepdims, noop_with_empty_axes))
  example: reduce_log_sum([[1, 2], [3, 4]], axes=[0], keepdims=0) == [1.3862944, 1.7917595]
  covers: [Sentis.ReduceLogSum]

reduce_log_sum_exp:
  <<: *plain_reduction
  doc: The logarithm of the sum of exponentials, without their overflow.
  onnx: ReduceLogSumExp
  types: float
  formula: |
    top[k...] max= data[k..., r...]
    shift[k...] = top[k...] if abs(top[k...]) < inf else 0
    total[k...] += exp(data[k..., r...] - shift[k...])
    y[k..., u...] = log(total[k...]) + shift[k...]
  derivatives:
    data: |
      share[k...] = dy[k..., 0 * U] / total[k...]
      ddata[k..., r...] = share[k...] * exp(data[k..., r...] - shift[k...])
  example: reduce_log_sum_exp([[1, -2, 3], [4, 0.5, -6]], axes=[1], keepdims=0) == [3.1328452, 4.0297945]
  covers: [Sentis.ReduceLogSumExp]
  library:
    - *trailing_terms

argmax: &position_of_extreme
  doc: The position of the largest value along an axis. NaN is the largest, and the first wins a tie.
  onnx: ArgMax
  types: number
  inputs:
    data: T[K..., D at axis]
  outputs:
    y: i64[K..., U... at ([axis] if keepdims else [])]
  attributes:
    axis: int = 0
    keepdims: true
    select_last_index: false
  define:
    U: repeat(1, 1 if keepdims else 0)
    extreme: '"reduce_max"'
  require:
    1 <= D and D < 2 ^ 31: the axis needs from 1 to 2^31 - 1 values
  formula: |
    best = extreme(data, axes=[axis], keepdims=0)
    if select_last_index:
      found[k...] max= cast(d, to="i32") if _wins(data[k..., d], best[k...]) else 0
    else:
      found[k...] min= cast(d, to="i32") if _wins(data[k..., d], best[k...]) else D
    y[k..., u...] = found[k...]
  samples:
    - T[n, m], axis=1
    - T[a, n, m], axis=-2, keepdims=0, select_last_index=1
    - i32[n]
  example: argmax([[1, -2, 3], [4, 0.5, -6]], axis=1, keepdims=0) == [2, 0]
  covers: [Sentis.ArgMax]

argmin:
  <<: *position_of_extreme
  doc: The position of the smallest value along an axis. NaN is the smallest, and the first wins a tie.
  onnx: ArgMin
  define:
    U: repeat(1, 1 if keepdims else 0)
    extreme: '"reduce_min"'
  example: argmin([[1, -2, 3], [4, 0.5, -6]], axis=1, keepdims=0) == [1, 2]
  covers: [Sentis.ArgMin]

cumsum:
  doc: Running sums along an axis. With exclusive, each leaves its own element out.
  onnx: CumSum
  types: number
  inputs:
    x: T[K..., D at axis]
  attributes:
    axis: int
    reverse: false
    exclusive: false
  body: y = cumsum(x, axis, reverse, exclusive)
  samples:
    - T[n, m], axis=1
    - T[a, n, m], axis=1, reverse=1
    - T[n], axis=0, exclusive=1, reverse=1
    - T[n, m], axis=0, exclusive=1
  example: cumsum([1, 2, 4], axis=0, reverse=1, exclusive=1) == [6, 4, 0]
  covers: [Sentis.CumSum]
  library:
    - like: T[512, 512], axis=-1
      open: [K, D]
      as: {K: "[prod(K)]"}
      tied: {axis: "-1"}
      when: (axis + 1) % rank(x) == 0

topk:
  doc: The k largest or smallest values along an axis, best first, and their positions. NaN is the largest, and the
    lower position wins a tie.
  onnx: TopK
  types: number
  inputs:
    x: T[B..., D at axis]
  outputs:
    values: T[B..., k at axis]
    indices: i64[B..., k at axis]
  attributes:
    k: int
    axis: int = -1
    largest: true
    sorted: true
  require:
    0 <= k and k <= D: k is {k}, but the axis has {D} values
  formula: |
    order = _ranking(x, axis, k, largest)
    values[b..., i] = x[b..., order[b..., i]]
    indices[b..., i] = order[b..., i]
  samples:
    - T[n, m + 4], k=5
    - T[a, n, m], k=n, axis=1, largest=0
    - i32[n + 2], k=3
  example: topk([3, 9, -1, 4, 7], k=3) == [9, 7, 4]
  covers: [Sentis.TopK]

_ranking:
  doc: The positions of the best values along an axis, which becomes the last.
  inputs: [x]
  attributes: {axis: int, count: int, largest: bool}
  body: y = _ranking(x, axis, count, largest)

# ---- Normalising

.row_op: &row_op
  types: float
  inputs:
    input: T[B..., D at axis]
  outputs:
    y: T[B..., D at axis]
  attributes:
    axis: int = -1
  samples:
    - T[n, m]
    - T[a, n, m], axis=1
    - T[n], axis=0

softmax:
  <<: *row_op
  doc: Exponentials that sum to one along an axis.
  onnx: Softmax
  formula: |
    top[b...] max= input[b..., d]
    weight[b..., d] = _decay(input[b..., d] - top[b...])
    total[b...] += weight[b..., d]
    scale[b...] = 1 / total[b...]
    y[b..., d] = weight[b..., d] * scale[b...]
  derivatives: &of_softmax
    input: |
      inner[b...] += dy[b..., d] * y[b..., d]
      dinput[b..., d] = y[b..., d] * (dy[b..., d] - inner[b...])
  example: softmax([-1.5, 0.25, 2]) == [0.025081481, 0.14433396, 0.83058456]
  covers: [Sentis.Softmax, Barracuda.Softmax, MagmaDNN.SoftmaxOp]
  library:
    - &last_axis
      like: T[512, 512]
      open: [B, D]
      as: {B: "[prod(B)]"}
      tied: {axis: "-1"}
      when: (axis + 1) % rank(input) == 0

log_softmax:
  <<: *row_op
  doc: The logarithm of softmax, without its overflow.
  onnx: LogSoftmax
  formula: |
    top[b...] max= input[b..., d]
    # The largest terms are exactly 1. Kept apart, they do not round away the others, which a small loss is made of.
    tops[b...] += cast(input[b..., d] == top[b...], to=T)
    rest[b...] += 0 if input[b..., d] == top[b...] else _decay(input[b..., d] - top[b...])
    shift[b...] = log1p(rest[b...] + (tops[b...] - 1))
    y[b..., d] = input[b..., d] - top[b...] - shift[b...]
  derivatives:
    input: |
      inner[b...] += dy[b..., d]
      dinput[b..., d] = dy[b..., d] - _decay(y[b..., d]) * inner[b...]
  example: log_softmax([-1.5, 0.25, 2]) == [-3.6856255, -1.9356255, -0.18562553]
  covers: [Sentis.LogSoftmax, Barracuda.LogSoftmax]
  library:
    - *last_axis

hardmax:
  <<: *row_op
  doc: 1 at the first largest value along an axis, and 0 elsewhere.
  onnx: Hardmax
  formula: |
    first = argmax(input, axis, keepdims=0)
    y[b..., d] = cast(d, to="i32") == cast(first[b...], to="i32")
  example: hardmax([-1.5, 0.25, 2]) == [0, 0, 1]
  covers: [Sentis.Hardmax]
  library:
    - *last_axis

lp_norm:
  <<: *row_op
  doc: Divides by the L1 or L2 norm along an axis. Zeros stay zeros.
  onnx: LpNormalization
  attributes:
    axis: int = -1
    p: int = 2
  require:
    p == 1 or p == 2: p must be 1 or 2
  formula: |
    norm = reduce_l1(input, [axis]) if p == 1 else reduce_l2(input, [axis])
    y = input * (0 if norm == 0 else 1 / (1 if norm == 0 else norm))
  samples:
    - T[n, m]
    - T[a, n, m], axis=1, p=1
  example: lp_norm([-1.5, 0.25, 2]) == [-0.59702231, 0.099503719, 0.79602975]
  library:
    - <<: *last_axis
      saves: true

_moments:
  doc: The variance, and the mean as `first + offset`. Measured from one of its own values, a constant x gives zeros,
    and so does an empty one.
  inputs:
    x: T[K..., R... at axes]
  outputs:
    variance: T[K...]
    offset: T[K...]
    first: T[K...]
  attributes: {axes: ints}
  formula: |
    first[k...] = stop_gradient(fill(x[k..., 0 * R], 0))
    total[k...] += x[k..., r...] - first[k...]
    offset = total / max(prod(R), 1)
    centred[k..., r...] = x[k..., r...] - first[k...] - offset[k...]
    squares[k...] += square(centred[k..., r...])
    variance = squares / max(prod(R), 1)
  recompute: [centred]
  derivatives:
    x: |
      slope = 2 * dvariance / prod(R)
      dx[k..., r...] = centred[k..., r...] * slope[k...]

_rescale:
  doc: Takes from each row the mean that `_moments` gave, and scales it. All the gradients follow from two sums.
  inputs:
    x: T[K..., R... at axes]
    first: T[K...]
    offset: T[K...]
    gain: T[K...]
    b: T[K...]
  outputs:
    y: T[K..., R... at axes]
  attributes: {axes: ints}
  formula: y[k..., r...] = (x[k..., r...] - first[k...] - offset[k...]) * gain[k...] + b[k...]
  derivatives:
    x: |
      drift[k...] += dy[k..., r...]
      drift = drift / prod(R)
      dx[k..., r...] = (dy[k..., r...] - drift[k...]) * gain[k...]
    first: 0
    offset: 0
    gain: dy[k..., r...] * (x[k..., r...] - first[k...] - offset[k...])
    b: db[k...] += dy[k..., r...]

_standardize:
  doc: Brings x to a mean of 0 and a variance of 1 over some axes, and gives the mean and variance that it had.
  inputs:
    x: T[K..., R... at axes]
  outputs:
    y: T[K..., R... at axes]
    mean: T[K...]
    variance: T[K...]
  attributes: {axes: ints, epsilon: number}
  formula: |
    variance, offset, first = _moments(x, axes)
    scale = rsqrt(variance + epsilon)
    mean = first + offset if prod(R) > 0 else inf - inf
    variance = variance if prod(R) > 0 else mean
    centred[k..., r...] = x[k..., r...] - first[k...] - offset[k...]
    y[k..., r...] = centred[k..., r...] * scale[k...]
  recompute: [centred, y]
  derivatives:
    x: |
      drift[k...] += dy[k..., r...]
      lean[k...] += dy[k..., r...] * centred[k..., r...]
      drift = drift / prod(R)
      lean = lean * scale * scale / prod(R)
      dx[k..., r...] = (dy[k..., r...] - drift[k...] - centred[k..., r...] * lean[k...]) * scale[k...]

layer_norm:
  doc: Standardises over all the axes from `axis` on, and then scales and shifts.
  onnx: LayerNormalization
  types: float
  inputs:
    x: T[D...]
    scale: T[S...]
    b: optional T[B...]
  outputs:
    y: T[D...]
    mean: T[kept...]
    inv_std_dev: T[kept...]
  attributes: &trailing_norm
    axis: int = -1
    epsilon: 1e-5
    stash_type: int = 1
  define: &trailing_axes
    axes: upto(len(D))[axis:]
    kept: "[D[:axis]..., repeat(1, len(axes))...]"
  require: &has_the_axis
    -len(D) <= axis and axis < len(D): there is no axis {axis}
    <<: &epsilon_and_stash_type
      <<: &valid_epsilon
        0 <= epsilon and epsilon < inf: epsilon must be finite and at least 0, but is {epsilon}
      count(stash_type == [1, 10, 11, 16]) == 1: stash_type must be the number of a float type, but is {stash_type}
  body: |
    y, mean, variance = _standardize(x, axes, epsilon)
    y = y * scale + b if given(b) else y * scale
    mean = reshaped(mean, kept)
    inv_std_dev = reshaped(rsqrt(variance + epsilon), kept)
  samples:
    - T[n, m], T[m], T[m]
    - T[a, n, m], T[n, m], axis=1, epsilon=0.01
  example: layer_norm([[1, 2, 6]], [1, 2, 3], [0, 0, 1]) == [[-0.92581911, -0.92581911, 5.166186]]
  covers: [Sentis.LayerNormalization]
  library:
    - &trailing_rows
      like: T[1024, 768], T[768], T[768]
      open: [D]
      as: {D: "[prod(D[:axis]), prod(D[axis:])]"}
      tied: {S: "D[1:]", B: "D[1:]", axis: "-1"}
      numbers: [epsilon]
      results: [y]
      saves: true
      when: len(S) == len(axes) and all(S == D[axes]) and len(B) == len(S) and all(B == S)

rms_norm:
  doc: Divides by the root of the mean square over all the axes from `axis` on, and then scales.
  onnx: RMSNormalization
  types: float
  inputs:
    x: T[D...]
    scale: T[S...]
  outputs:
    y: T[D...]
  attributes: *trailing_norm
  define: *trailing_axes
  require: *has_the_axis
  body: |
    unit = x * rsqrt(reduce_sum_square(x, axes) / prod(D[axes]) + epsilon)
    y = unit * scale
  recompute: [unit]
  samples:
    - T[n, m], T[m]
    - T[a, n, m], T[n, m], axis=1, epsilon=0.01
  example: rms_norm([[1, 2, 6]], [1, 2, 3]) == [[0.27050079, 1.0820032, 4.8690142]]
  library:
    - <<: *trailing_rows
      like: T[1024, 768], T[768]
      when: len(S) == len(axes) and all(S == D[axes])

.by_channel: &by_channel
  types: float
  inputs:
    x: T[N, C at channels, I...]
    scale: T[C]
    b: T[C]
  outputs:
    y: T[N, C at channels, I...]
  attributes: &layout
    layout: {one_of: [NCHW, NHWC]}
  define: &channel_axes
    channels: -1 if layout == "NHWC" else 1
    spatial: upto(len(I)) + (1 if layout == "NHWC" else 2)
  samples:
    - T[a, n, h, w], T[n], T[n]
    - T[a, h, w, n], T[n], T[n], layout="NHWC"

scale_bias:
  <<: *by_channel
  doc: Scales and shifts each channel.
  formula: y[n, c, i...] = x[n, c, i...] * scale[c] + b[c]
  example: scale_bias([[[1, 2, 6], [4, 0, -1]]], [2, 3], [1, 0]) == [[[3, 5, 13], [12, 0, -3]]]
  covers: [Sentis.ScaleBias, Barracuda.ScaleBias]
  library:
    - &open_planes
      like: T[8, 64, 784], T[64], T[64]
      open: [N, C, I]
      as: {I: "[prod(I)]"}

instance_norm:
  <<: *by_channel
  doc: Standardises each channel of each sample, and then scales and shifts.
  onnx: InstanceNormalization
  attributes:
    epsilon: 1e-5
    <<: *layout
  require:
    <<: *valid_epsilon
  formula: |
    variance, offset, first = _moments(x, spatial)
    y = _rescale(x, first, offset, scale * rsqrt(variance + epsilon), expand(b, [N, C]), spatial)
  example: >-
    instance_norm([[[1, 2, 6], [4, 0, -1]]], [2, 3], [1, 0]) == [[[-0.85163822, 0.074180892, 3.7774573], [4.166186,
    -1.3887287, -2.7774573]]]
  covers: [Sentis.InstanceNormalization, Barracuda.Normalization]
  library:
    - &normed_planes
      <<: *open_planes
      numbers: [epsilon]
      saves: true

batch_norm:
  <<: *by_channel
  doc: Standardises each channel with the given statistics. In training it uses those of the batch, and its other
    results are the new running statistics.
  onnx: BatchNormalization
  inputs:
    x: T[N, C at channels, I...]
    scale: T[C]
    b: T[C]
    input_mean: T[C]
    input_var: T[C]
  outputs:
    y: T[N, C at channels, I...]
    running_mean: T[C]
    running_var: T[C]
  attributes:
    epsilon: 1e-5
    momentum: 0.9
    training_mode: bool = training()
    <<: *layout
  require:
    <<: *valid_epsilon
    0 <= momentum and momentum <= 1: momentum must be from 0 to 1, but is {momentum}
  formula: |
    if training_mode:
      variance, offset, first = _moments(x, [0, spatial...])
      y = _rescale(x, first, offset, scale * rsqrt(variance + epsilon), b, [0, spatial...])
      running_mean = momentum * input_mean + (1 - momentum) * (first + offset) if N * prod(I) > 0 else input_mean
      running_var = momentum * input_var + (1 - momentum) * variance if N * prod(I) > 0 else input_var
    else:
      gain = scale * rsqrt(input_var + epsilon)
      y[n, c, i...] = (x[n, c, i...] - input_mean[c]) * gain[c] + b[c]
      running_mean = input_mean
      running_var = input_var
  samples:
    - T[a + 1, n, h, w], T[n], T[n], T[n], T[n], training_mode=1
    - T[a, n, h, w], T[n], T[n], T[n], T[n]
    - T[a + 2, h, n], T[n], T[n], T[n], T[n], training_mode=1, momentum=0.5, layout="NHWC"
  example: >-
    batch_norm([[[1, 2, 6], [4, 0, -1]]], [2, 3], [5, 0.5], [3, 1], [4, 9]) == [[[3.0000025, 4.0000012, 7.9999963],
    [3.4999983, -0.49999944, -1.4999989]]]
  covers: [Sentis.BatchNormalization]
  library:
    - <<: *normed_planes
      like: T[8, 64, 784], T[64], T[64], T[64], T[64], training_mode=1
      numbers: [epsilon, momentum]

group_norm:
  <<: *by_channel
  doc: Standardises each group of channels of each sample, and then scales and shifts each channel.
  onnx: GroupNormalization
  inputs:
    x: T[N, C at channels, I...]
    scale: T[C]
    bias: T[C]
  attributes:
    num_groups: int
    epsilon: 1e-5
    stash_type: int = 1
    <<: *layout
  define:
    <<: *channel_axes
    groups: "[num_groups, C // num_groups]"
    is_last: layout == "NHWC"
  require:
    num_groups >= 1 and C % num_groups == 0: "{C} channels do not make {num_groups} groups"
    <<: *epsilon_and_stash_type
  formula: |
    grouped = reshaped(x, [N, prod(I), groups...] if is_last else [N, groups..., prod(I)])
    axes = [1] if is_last else [3]
    variance, offset, first = _moments(grouped, axes)
    away[n, g, c] = first[n, g, c] - fill(first[n, g, 0], 0) + offset[n, g, c]
    drift[n, g] += away[n, g, c]
    away[n, g, c] = away[n, g, c] - drift[n, g] / groups[1]
    spread[n, g] += variance[n, g, c] + square(away[n, g, c])
    inverse = rsqrt(spread / max(groups[1], 1) + epsilon)
    scales = reshaped(scale, groups)
    gain[n, g, c] = scales[g, c] * inverse[n, g]
    y = reshaped(_rescale(grouped, first, offset, gain, gain * away + reshaped(bias, groups), axes), shape_of(x))
  samples:
    - T[a, 4 * b, h, w], T[4 * b], T[4 * b], num_groups=4
    - T[a, h, 2 * n], T[2 * n], T[2 * n], num_groups=2, layout="NHWC"
  example: >-
    group_norm([[[1, 2, 6], [4, 0, -1]]], [2, 3], [1, 0.5], num_groups=1) == [[[0.15983269, 1, 4.3606692], [3.0205019,
    -2.0205019, -3.2807529]]]
  library:
    - <<: *normed_planes
      like: T[8, 64, 784], T[64], T[64], num_groups=8
      open: [N, groups, I]
      tied: {C: prod(groups)}

pooled_norm:
  <<: *by_channel
  doc: Standardises each channel over groups of `pool` samples, of which the last may be short, and then scales and
    shifts. A pool of 0 or less is the whole batch.
  attributes:
    pool: int = 1
    epsilon: 1e-5
    <<: *layout
  define:
    <<: *channel_axes
    size: max(N, 1) if pool <= 0 else pool
    groups: (N + size - 1) // size
  require:
    <<: *valid_epsilon
  formula: |
    variance, offset, first = _moments(x, spatial)
    mean = first + offset
    members[g] = cast(min(size, N - g * size), to=T) for g in groups
    away[n, c] = mean[n, c] - mean[n // size * size, c] for n in N
    drift[g, c] += fill(away[g * size + j, c], 0) / members[g] for j in size
    away[n, c] = away[n, c] - drift[n // size, c]
    spread = variance + away * away
    pooled[g, c] += fill(spread[g * size + j, c], 0) / members[g] for j in size
    gain[n, c] = scale[c] * rsqrt(pooled[n // size, c] + epsilon) for n in N
    y = _rescale(x, first, offset, gain, gain * away + b, spatial)
  samples:
    - T[2 * a, n, h, w], T[n], T[n], pool=2
    - T[h + 2, w, n], T[n], T[n], pool=3, layout="NHWC"
    - T[a + 2, n, h], T[n], T[n], pool=0
    - T[2, n, 0], T[n], T[n], pool=2
  example: >-
    pooled_norm([[[1, 2]], [[4, 9]], [[0, 5]]], [2], [1], pool=2) == [[[-0.94665603, -0.29777069]], [[1, 4.2444267]],
    [[-0.9999984, 2.9999984]]]
  covers: [Barracuda.Normalization]
  library:
    - <<: *normed_planes
      open: [N, C, I, size, groups]

lrn:
  <<: *by_channel
  doc: Local response normalisation, over a window of neighbouring channels.
  onnx: LRN
  inputs:
    x: T[N, C at channels, I...]
  attributes:
    size: int
    alpha: 1e-4
    beta: 0.75
    bias: 1
    <<: *layout
  require:
    size >= 1: size must be at least 1
  formula: |
    near[n, c, i...] += square(skip(x[n, c + j - (size - 1) // 2, i...])) for c in C, j in size
    y[n, c, i...] = x[n, c, i...] * exp(-beta * log(bias + alpha / size * near[n, c, i...]))
  samples:
    - T[a, n, h, w], size=5, alpha=0.5
    - T[a, h, w, n], size=4, alpha=0.3, beta=0.5, bias=2, layout="NHWC"
  example: lrn([[[1], [2], [3]]], size=3, alpha=0.5) == [[[0.63470062], [0.81072009], [1.2637742]]]
  covers: [Barracuda.LRN]
  library:
    - <<: *open_planes
      like: T[8, 64, 784], size=5
      open: [N, C, I, size]
      numbers: [alpha, beta, bias]
      saves: true

# ---- Linear

matmul:
  doc: Matrix product, as NumPy's. Leading axes broadcast, and either side may be a vector.
  onnx: MatMul
  called: "@"
  types: number
  inputs:
    a: T[A..., M... at ([-2] if rank(a) > 1 else []), K]
    b: T[B..., K, N... at ([-1] if rank(b) > 1 else [])]
  outputs:
    y: T[broadcast(A, B)..., M..., N...]
  formula: y[c..., m..., n...] += a[aligned(c, A), m..., k] * b[aligned(c, B), k, n...]
  samples:
    - T[n, k], T[k, m]
    - T[a, 1, n, k], T[b, k, m]
    - T[a, n, k], T[k, m]
    - T[k], T[a, k, m]
    - T[n, k], T[k]
    - T[k], T[k]
  example: matmul([[1, -2, 3], [4, 0.5, -6]], [1, 2, 3]) == [6, -13]
  covers: [Sentis.MatMul, OperationsSpan.WeightMultiplyOutput, OperationsSpan.WeightMultiplyInputGradient,
    OperationsSpan.WeightMultiplyParamGradient]

dense:
  doc: x @ w + b, with w as [in, out].
  types: float
  inputs:
    x: T[B..., K]
    w: T[K, M]
    b: optional T[M]
  outputs:
    y: T[B..., M]
  attributes: &fused_activation
    activation: {one_of: [none, relu]}
  formula: |
    y[n..., m] += x[n..., k] * w[k, m]
    if given(b):
      y = y + b
    if activation != "none":
      y = activation(y)
  samples:
    - T[n, k], T[k, m], T[m]
    - T[a, n, k], T[k, m], activation="relu"
  example: dense([[1, 2]], [[1, 0, 2], [3, -1, 1]], [10, 20, 30]) == [[17, 18, 34]]
  covers: [Sentis.Dense, Barracuda.Dense, MagmaDNN.LinearForwardOp]

gemm:
  doc: alpha * a @ b + beta * c, where b is a matrix and either may be given transposed. With a beta of 0, c is not read.
  onnx: Gemm
  types: float
  inputs:
    a: T[M..., K at (-2 if trans_a and rank(a) > 1 else -1)]
    b: T[K at (1 if trans_b else 0), N]
    c: optional T[C...]
  outputs:
    y: T[M..., N]
  attributes: {alpha: 1, beta: 1, trans_a: false, trans_b: false}
  formula: |
    y[m..., n] += a[m..., k] * b[k, n]
    y = alpha * y + beta * c if given(c) and beta != 0 else alpha * y
  samples:
    - T[n, k], T[m, k], T[m], trans_b=1
    - T[k, n], T[k, m], T[n, 1], trans_a=1, alpha=0.5, beta=2
  example: gemm([[1, 2]], [[1, 0], [3, -1]], [10, 20], alpha=2, beta=0.5, trans_b=1) == [[7, 12]]
  covers: [Sentis.MatMul2D, Barracuda.MatMul, MagmaDNN.MatmulOp]

einsum:
  doc: Sums of products, by an equation such as "ij,jk->ik". The cheapest pair of operands goes first.
  onnx: Einsum
  types: number
  inputs: [inputs...]
  attributes: {equation: string}
  body: y = einsum(inputs, equation)
  samples:
    - T[a, n, k], T[a, k, m], equation="bij,bjk->bik"
    - T[n, k], T[k, m], T[m], equation="ij,jk,k"
    - T[a, b, n, n], equation="...ii->...i"
    - T[n], T[a, 1, m], equation="i, ...j -> j...i"
  example: einsum([[1, -2, 3], [4, 0.5, -6]], [1, 10], equation="ij,i->j") == [41, 3, -57]
  covers: [Sentis.Einsum]

attention:
  doc: Scaled dot-product attention, in memory that is linear in the lengths. With is_causal, query i sees the keys up
    to i + offset. A query that sees no key gives zeros.
  onnx: Attention
  types: {T: float, M: [bool, float], I: index}
  inputs:
    q: T[N, Q...]
    k: T[N, K...]
    v: T[N, V...]
    attn_mask: optional M[P...]
    past_key: optional T[N, G, S, D]
    past_value: optional T[N, G, S, E]
    nonpad_kv_seqlen: optional I[N]
  outputs: [y, present_key, present_value, qk_matmul_output]
  attributes:
    is_causal: false
    scale: number = 1 / sqrt(Q[-1] // (1 if len(Q) == 3 else q_num_heads))
    offset: int = S if given(past_key) else 0
    q_num_heads: int = none
    kv_num_heads: int = none
    softcap: 0
    left_window_size: int = -1
    right_window_size: int = -1
    qk_matmul_output_mode: int = 0
    softmax_precision: int = none
  define:
    ahead: 0 if is_causal else right_window_size
  require:
    len(Q) == len(K) and len(K) == len(V) and (len(Q) == 2 or len(Q) == 3): q, k and v need 4 axes each, or 3
    len(Q) == 3 or given(q_num_heads) and given(kv_num_heads): with 3 axes, give q_num_heads and kv_num_heads
    given(past_key) == given(past_value): give both past_key and past_value, or neither
    0 <= qk_matmul_output_mode and qk_matmul_output_mode <= 3: qk_matmul_output_mode must be from 0 to 3
    softcap >= 0: softcap cannot be negative, but is {softcap}
    left_window_size >= -1 and right_window_size >= -1: a window size must be at least 0, or -1 for no limit
    not given(softmax_precision) or count(softmax_precision == [1, 10, 11, 16]) == 1:
      softmax_precision must be the number of a float type, but is {softmax_precision}
  body: |
    queries = _heads(q, q_num_heads)
    present_key = concat(past_key, _heads(k, kv_num_heads), axis=2) if given(past_key) else _heads(k, kv_num_heads)
    present_value = concat(past_value, _heads(v, kv_num_heads), axis=2) if given(past_key) else _heads(v, kv_num_heads)
    rules = [scale, softcap, offset, left_window_size, ahead]
    length = shape_of(queries)[2]
    is_plain = is_known([length, offset]) and not given(attn_mask) and not given(nonpad_kv_seqlen)
    if ahead >= 0 and is_plain and length >= 64 + max(offset, 0):
      # The first half of the queries sees only half of the keys.
      half = (length + 31) // 32 * 16
      early, late = split(queries, [half, length - half], axis=2)
      y = concat(_attend(early, present_key, present_value, none, none, rules...),
          _attend(late, present_key, present_value, none, none, scale, softcap, offset + half, rules[3:]...), axis=2)
    else:
      y = _attend(queries, present_key, present_value, attn_mask, nonpad_kv_seqlen, rules...)
    if len(Q) == 2:
      y = reshaped(transpose(y, perm=[0, 2, 1, 3]), [N, Q[0], q_num_heads * shape_of(y)[3]])
    scores = _scores(queries, present_key, attn_mask, nonpad_kv_seqlen, rules..., stage=qk_matmul_output_mode)
    qk_matmul_output = reshaped(scores, [shape_of(queries)[:3]..., shape_of(present_key)[2]])
  samples:
    - T[a, b, n, w], T[a, b, m, w], T[a, b, m, w]
    - T[a, 2 * b, n + 60, w], T[a, b, n + 60, w], T[a, b, n + 60, h], is_causal=1
    - T[a, 2, 70, w], T[a, 2, 75, w], T[a, 2, 75, h], is_causal=1, offset=3, left_window_size=50
    - T[1, b, 300, w], T[1, b, 300, w], T[1, b, 300, w], is_causal=1
    - T[a, b, n, w], T[a, b, m, w], T[a, b, m, w], bool[n, m], scale=0.5, qk_matmul_output_mode=3
    - >-
      T[a, h, 4 * w], T[a, h, 2 * w], T[a, h, 2 * c], T[a, 1, h, m + h], T[a, 2, m, w], T[a, 2, m, c],
      q_num_heads=4, kv_num_heads=2, is_causal=1, softcap=2
    - T[a, b, h, w], T[a, b, m, w], T[a, b, m, w], nonpad_kv_seqlen=i64[a], is_causal=1, left_window_size=2
  example: >-
    attention([[[[1, 0], [0, 2]]]], [[[[1, 1], [2, -1]]]], [[[[10], [20]]]], is_causal=1) == [[[[10], [10.558072]]]]

_heads:
  doc: Gives [batch, length, heads * width] the axes [batch, heads, length, width].
  inputs:
    x: T[N, D...]
  attributes: {count: int = none}
  require:
    len(D) == 3 or count >= 1 and D[1] % count == 0: "{count} heads cannot share the last axis evenly"
  body: y = x if len(D) == 3 else transpose(reshaped(x, [N, D[0], count, D[1] // count]), perm=[0, 2, 1, 3])

_attend:
  doc: Attention for one block of queries after another, so that no more than a block's scores are ever held.
  inputs:
    q: T[N, H, L, D]
    k: T[N, G, S, D]
    v: T[N, G, S, E]
    mask: optional M[P...]
    lengths: optional I[N]
  outputs:
    y: T[N, H, L, E]
  attributes: &attention_rules
    scale: number
    softcap: number
    offset: int
    behind: int
    ahead: int
  define:
    blocks: 1 if is_known(L) and L <= 128 else (L + 95) // 96
    rows: max((L + blocks - 1) // blocks if is_known(L) and L > 0 else min(L, 96), 1)
    # Keys that no query can see are left alone, so the rest of a cache may hold anything.
    seen: min(S, max(L + offset + ahead, 0)) if ahead >= 0 and not given(lengths) else S
  body: |
    keys = slice(k, [0], [seen], [2])
    if same(blocks, 1):  # the gradient then finds the weights as they are, and need not compute them again
      weights = _scores(q, keys, mask, lengths, scale, softcap, offset, behind, ahead, 3)
      y[n, g * (H // G) + r, i, e] += weights[n, g, r, i, j] * v[n, g, j, e] for j in seen
    else:
      scan block in blocks:
        weights = _scores(q, keys, mask, lengths, scale, softcap, offset, behind, ahead, 3, block * rows, rows)
        mixed[n, g, r, i, e] += weights[n, g, r, i, j] * v[n, g, j, e] for j in seen
        yield mixes = mixed
      y[n, g * (H // G) + r, b * rows + i, e] = mixes[b, n, g, r, i, e]

_scores:
  doc: The scores of some queries, with the heads that share keys on an axis of their own. The stages are the scaled
    product, its soft cap, the masks and the softmax.
  inputs:
    q: T[N, H, L, D]
    k: T[N, G, S, D]
    mask: optional M[P...]
    lengths: optional I[N]
  attributes:
    <<: *attention_rules
    stage: int
    first: int = 0
    rows: int = L
  define:
    R: H // G
  require:
    G >= 1 and H % G == 0: "{H} query heads cannot share {G} key heads evenly"
    not given(mask) or len(P) <= 4 and all(P[:-1] == [N, H, L][4 - len(P):] or P[:-1] == 1):
      the mask {P} does not broadcast to the scores
  body: |
    queries[n, g, r, i, d] = fill(q[n, g * R + r, first + i, d], 0) * cast(scale, to=T) for g in G, r in R, i in rows
    y[n, g, r, i, j] += queries[n, g, r, i, d] * k[n, g, j, d]
    if softcap > 0 and stage >= 1:
      y = softcap * tanh(y / softcap)
    if given(mask) and stage >= 2:
      if is_float(mask):
        y[n, g, r, i, j] = y[n, g, r, i, j] + cast(fill(mask[aligned([n, g * R + r, first + i, j], P)], -inf), to=T)
      else:
        y[n, g, r, i, j] = y[n, g, r, i, j] if fill(mask[aligned([n, g * R + r, first + i, j], P)], false) else -inf
    if (given(lengths) or ahead >= 0 or behind >= 0) and stage >= 2:
      limit[n] = cast(clip(lengths[n], 0, S) if given(lengths) else S, to="i32") for n in N
      own[n, i] = cast(first + i + offset, to="i32") + (limit[n] - L if given(lengths) else 0) for n in N, i in rows
      y[n, g, r, i, j] = -inf if given(lengths) and j >= limit[n] or ahead >= 0 and j > own[n, i] + ahead
          or behind >= 0 and j < own[n, i] - behind else y[n, g, r, i, j]
    if stage == 3:
      y = _shares(y)

_shares:
  <<: *row_op
  doc: Softmax, except that a row of -inf gives zeros.
  formula: |
    top[b...] max= input[b..., d]
    shift[b...] = 0 if top[b...] == -inf else top[b...]
    weight[b..., d] = _decay(input[b..., d] - shift[b...])
    total[b...] += weight[b..., d]
    scale[b...] = 0 if total[b...] == 0 else 1 / total[b...]
    y[b..., d] = weight[b..., d] * scale[b...]
  derivatives: *of_softmax

rotary_embedding:
  doc: Turns pairs of each head's values by the angle of their position. The pairs are the two halves, or with
    interleaved, neighbours.
  onnx: RotaryEmbedding
  types: {T: float, I: index}
  inputs:
    x: T[N, X...]
    cos_cache: T[C...]
    sin_cache: T[C...]
    position_ids: optional I[J...]
  attributes:
    interleaved: false
    rotary_embedding_dim: int = 0
    num_heads: int = 0
  require:
    len(X) == 3 or len(X) == 2 and num_heads >= 1 and X[1] % num_heads == 0:
      x needs 4 axes, or 3 and a num_heads that divides the last
  body: |
    heads = x if len(X) == 3 else reshaped(x, [N, X[0], num_heads, X[1] // num_heads])
    cosines = gather(cos_cache, position_ids) if given(position_ids) else cos_cache
    sines = gather(sin_cache, position_ids) if given(position_ids) else sin_cache
    y = reshaped(_rotate(heads, cosines, sines, 4 - len(X), interleaved, rotary_embedding_dim), [N, X...])
  samples:
    - T[a, b, n, 2 * w], T[m, w], T[m, w], i64[a, n]
    - T[a, n, 3 * (2 * w + 3)], T[a, n, w], T[a, n, w], num_heads=3, rotary_embedding_dim=2 * w, interleaved=1
  example: rotary_embedding([[[[1, 2, 3, 4]]]], [[0.6, 0]], [[0.8, 1]], i64([[0]])) == [[[[-1.8, -4, 2.6, 2]]]]
  library:
    - like: T[8, 12, 256, 64], T[512, 32], T[512, 32], i64[8, 256]
      open: [N, X, C]
      tied: {X: "[X[0], X[1], 2 * C[1]]", J: "[N, X[1]]"}
      when: len(X) == 3 and X[2] == 2 * C[1] and len(J) == 2 and all(J == [N, X[1]])

_turn: &turn
  doc: The turns of rotary_embedding, with the heads on the given axis.
  inputs:
    x: T[N, H at heads, S, D]
    cosines: T[P..., half]
    sines: T[P..., half]
  outputs:
    y: T[N, H at heads, S, D]
  attributes: {heads: int, interleaved: bool, turned: int}
  require:
    2 * half == (D if turned == 0 else turned) and 2 * half <= D: the caches need one value for each pair that turns
    len(P) <= 2 and all(P == [N, S][2 - len(P):] or P == 1): the positions {P} do not broadcast to [batch, length]
  formula: |
    one[n, h, s, p] = x[n, h, s, 2 * p if interleaved else p] for p in half
    other[n, h, s, p] = x[n, h, s, 2 * p + 1 if interleaved else half + p] for p in half
    pairs[n, h, s, e, p] = (one[n, h, s, p] if e < 1 else other[n, h, s, p]) * cosines[aligned([n, s], P), p]
        + (-other[n, h, s, p] if e < 1 else one[n, h, s, p]) * sines[aligned([n, s], P), p] for e in 2
    y[n, h, s, 2 * p + e if interleaved else half * e + p] = pairs[n, h, s, e, p]
    if not same(2 * half, D):
      y[n, h, s, d] = y[n, h, s, d] if d < 2 * half else x[n, h, s, d]

_rotate:
  <<: *turn
  doc: The same, with a turn the other way for its gradient.
  formula: y = _turn(x, cosines, sines, heads, interleaved, turned)
  define:
    step: 1 + interleaved
    apart: 1 if interleaved else half
  derivatives:
    x: dx = _turn(dy, cosines, -sines, heads, interleaved, turned)
    cosines: |
      dcosines[aligned([n, s], P), p] += dy[n, h, s, step * p] * x[n, h, s, step * p]
          + dy[n, h, s, step * p + apart] * x[n, h, s, step * p + apart] for n in N, s in S, p in half
    sines: |
      dsines[aligned([n, s], P), p] += dy[n, h, s, step * p + apart] * x[n, h, s, step * p]
          - dy[n, h, s, step * p] * x[n, h, s, step * p + apart] for n in N, s in S, p in half

# ---- Windows

.window:
  attributes: &window_attributes
    strides: ints = repeat(1, len(I))
    dilations: ints = repeat(1, len(I))
    pads: ints = repeat(0, 2 * len(I))
    auto_pad: {one_of: [NOTSET, SAME_UPPER, SAME_LOWER, VALID]}
    <<: *layout
  define: &window_sizes
    <<: *channel_axes
    span: (K - 1) * dilations + 1
    lacking: max(((I + strides - 1) // strides - 1) * strides + span - I, 0) * (auto_pad != "VALID")
    before: pads[:len(I)] if auto_pad == "NOTSET" else (lacking + (auto_pad == "SAME_LOWER")) // 2
    after: pads[len(I):] if auto_pad == "NOTSET" else lacking - before
    room: I + before + after - span
    O: room // strides + 1
  require: &window_rules
    1 <= len(I) and len(I) <= 3: x needs a batch axis, a channel axis and 1 to 3 spatial axes
    len(K) == len(I): the kernel {K} needs one size for each spatial axis
    len(strides) == len(I): the strides {strides} need one value for each spatial axis
    len(dilations) == len(I): the dilations {dilations} need one value for each spatial axis
    len(pads) == 2 * len(I): the pads {pads} need a start for each spatial axis, and then an end for each
    all(K >= 1) and all(strides >= 1) and all(dilations >= 1): kernel sizes, strides and dilations must be at least 1
    all(pads >= 0): the pads {pads} cannot be negative
    auto_pad == "NOTSET" or all(pads == 0): give pads or auto_pad, but not both
    # A size that can never fall short may be empty, as a block of a stream is after its history.
    all(O >= 1) or not is_known(O) and same(all(O >= 0), true):
      the kernel spans {span}, which is more than the padded input

conv:
  doc: Cross-correlation over 1 to 3 spatial axes; with flip, true convolution.
  onnx: Conv
  types: float
  inputs:
    x: T[N, group * Cg at channels, I...]
    w: T[group * Mg at filter_axes[0], Cg at filter_axes[1], K...]
    b: optional T[group * Mg]
  outputs:
    y: T[N, group * Mg at channels, O...]
  attributes:
    <<: [*window_attributes, *fused_activation]
    group: int = 1
    kernel_shape: ints = K
    filter_layout: {one_of: [OIHW, HWIO, IOHW]}
    flip: false
  define:
    <<:
      - *window_sizes
      - &filter_axes
        filter_axes: '[0, 1] if filter_layout == "OIHW" else [1, 0] if filter_layout == "IOHW" else [-1, -2]'
  require: &filter_rules
    <<: *window_rules
    group >= 1: group must be at least 1
    len(kernel_shape) == len(K) and all(kernel_shape == K): kernel_shape is {kernel_shape}, but the filters are {K}
  formula: |
    y[n, g * Mg + m, o...] += fill(x[n, g * Cg + c, o * strides + k * dilations - before], 0)
        * w[g * Mg + m, c, K - 1 - k if flip else k] for g in group, m in Mg, k in K
    if given(b):
      y[n, m, o...] = y[n, m, o...] + b[m]
    if activation != "none":
      y = activation(y)
  samples:
    - T[a, b, h, w], T[m, b, 3, 3], T[m], pads=[1, 1, 1, 1]
    - T[a, n, h + 4, w + 2], T[m, n, 3, 2], strides=[2, 3], dilations=[2, 1], pads=[0, 1, 2, 0]
    - T[a, 2 * b, h + 2, w + 2], T[2 * c, b, 3, 3], T[2 * c], group=2, strides=[2, 2], activation="relu"
    - T[a, 11, h, w], T[11, 1, 3, 3], group=11, auto_pad="SAME_UPPER"
    - T[a, n, h, w], T[m, n, 1, 1]
    - T[a, b, n], T[m, b, 4], auto_pad="SAME_LOWER", strides=[2], flip=1
    - T[a, b, c + 1, h + 1, w], T[m, b, 2, 2, 1], T[m]
    - T[a, h + 2, w + 2, n], T[3, 3, n, m], T[m], layout="NHWC", filter_layout="HWIO"
    - T[a, b, h + 1, w + 1], T[b, c, 2, 2], filter_layout="IOHW"
  example: conv([[[1, 2, 4]]], [[[1, 10]]], [0.5], pads=[1, 0]) == [[[10.5, 21.5, 42.5]]]
  covers: [Sentis.Conv, Barracuda.Conv2D, OperationsSpan.Convolve2DOutput, OperationsSpan.Convolve2DInputGradient,
    OperationsSpan.Convolve2DParamGradient, MagmaDNN.Conv2DForwardOp]
  library:
    - &open_convolution
      like: T[8, 8, 30, 30], T[128, 8, 3, 3], T[128], pads=[1, 1, 1, 1]
      open: [N, Cg, Mg, I, before, O]
      zeros: [b]
      wide: true
      saves: true
      when: 5 <= Cg and Cg <= 15 and Mg >= 32 and N * prod(O) >= 128
    - <<: *open_convolution
      like: T[8, 64, 28, 28], T[64, 64, 3, 3], T[64], pads=[1, 1, 1, 1]
      when: Cg >= 8 and Mg >= 8 and N * prod(O) >= 128
    - <<: *open_convolution
      like: T[8, 4, 28, 28], T[16, 4, 3, 3], T[16], pads=[1, 1, 1, 1]
      when: "true"
    - like: T[8, 1, 28, 28], T[16, 1, 3, 3], T[16], pads=[1, 1, 1, 1], activation="relu"
      open: [N, Mg, I]
      zeros: [b]
    - &open_depthwise
      like: T[8, 64, 28, 28], T[64, 1, 3, 3], T[64], pads=[1, 1, 1, 1], group=64
      open: [N, group, I]
      zeros: [b]
      saves: true
    - <<: *open_depthwise
      like: T[8, 64, 28, 28], T[64, 1, 3, 3], T[64], pads=[1, 1, 1, 1], group=64, strides=[2, 2]

depthwise_conv:
  doc: A convolution with one group for each channel.
  onnx: Conv
  types: float
  inputs:
    x: T[N, C at channels, I...]
    w: T[W...]
    b: optional T[M]
  attributes:
    <<: [*window_attributes, *fused_activation]
    filter_layout: {one_of: [OIHW, HWIO, IOHW]}
  define: *channel_axes
  body: |
    y = conv(x, w, b, group=C, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad, layout=layout,
        filter_layout=filter_layout, activation=activation)
  samples:
    - T[a, n, h, w], T[n, 1, 3, 3], T[n], pads=[1, 1, 1, 1]
    - T[a, h + 2, w + 1, n], T[3, 2, 1, n], strides=[2, 1], layout="NHWC", filter_layout="HWIO"
  example: depthwise_conv([[[1, 2, 6], [4, 0, -1]]], [[[1, 10]], [[-1, 2]]]) == [[[21, 62], [-4, -2]]]
  covers: [Barracuda.DepthwiseConv2D, Sentis.Conv]

_transposed_in_phases:
  doc: A plain convolution with a channel for each phase of the result, so that it can go by Winograd's algorithm.
  inputs:
    x: T[N, C at channels, I...]
    w: T[M at filter_axes[0], C at filter_axes[1], K...]
  outputs:
    y: T[N, M at channels, O...]
  attributes: {strides: ints, before: ints, O: ints, channels: int, filter_axes: ints}
  define:
    taps: K // strides
  formula: |
    by_phase[m, p..., c, j...] = w[m, c, j * strides + p] for p in strides, j in taps
    filters = reshaped(by_phase, [M * prod(strides), C, taps...])
    phases[n, f, q...] += fill(x[n, c, q - j], 0) * filters[f, c, j...] for q in I + taps - 1
    y[n, m, q * strides + p - before] += phases[n, flat([m, p...], [M, strides...]), q...]
        for m in M, p in strides, q in I + taps - 1
  derivatives:
    x: dx[n, c, i...] += fill(dy[n, m, i * strides + k - before], 0) * w[m, c, k...]
    w: dw[m, c, k...] += fill(dy[n, m, i * strides + k - before], 0) * x[n, c, i...]

conv_transpose:
  doc: Transposed convolution over 1 to 3 spatial axes. As in ONNX, its filters have the input channels first.
  onnx: ConvTranspose
  types: float
  inputs:
    x: T[N, group * Cg at channels, I...]
    w: T[Mg at filter_axes[0], group * Cg at filter_axes[1], K...]
    b: optional T[group * Mg]
  outputs:
    y: T[N, group * Mg at channels, O...]
  attributes:
    <<: [*window_attributes, *fused_activation]
    group: int = 1
    kernel_shape: ints = K
    output_padding: ints = repeat(0, len(I))
    output_shape: ints = none
    filter_layout: {one_of: [IOHW, OIHW, HWIO]}
  define:
    <<: [*filter_axes, *window_sizes]
    whole: strides * (I - 1) + output_padding + span
    is_sized: given(output_shape) or auto_pad == "SAME_UPPER" or auto_pad == "SAME_LOWER"
    O: output_shape[-len(I):] if given(output_shape) else I * strides if is_sized else whole - before - pads[len(I):]
    before: (max(whole - O, 0) + (auto_pad != "SAME_UPPER")) // 2 if is_sized else pads[:len(I)]
    has_even_phases: same(group, 1) and is_known([K..., strides..., dilations...])
      and all(strides > 1 and dilations == 1 and K > strides and K % strides == 0)
  require:
    <<: *filter_rules
    len(output_padding) == len(I) and all(output_padding >= 0): output_padding needs a size for each spatial axis
  formula: |
    if has_even_phases:
      y = _transposed_in_phases(x, w, strides, before, O, channels, filter_axes)
    else:
      y[n, g * Mg + m, i * strides + k * dilations - before] += x[n, g * Cg + c, i...] * w[m, g * Cg + c, k...]
          for g in group, c in Cg
    if given(b):
      y[n, m, o...] = y[n, m, o...] + b[m]
    if activation != "none":
      y = activation(y)
  samples:
    - T[a, n, h, w], T[n, m, 4, 4], T[m], strides=[2, 2], pads=[1, 1, 1, 1]
    - T[a, 2 * b, h, w], T[2 * b, c, 3, 2], group=2, strides=[3, 1], dilations=[1, 2], output_padding=[1, 0]
    - T[a, b, n], T[b, m, 3], strides=[2], auto_pad="SAME_LOWER", activation="relu"
    - T[a, h, w, n], T[2, 2, n, m], T[m], strides=[2, 2], layout="NHWC", filter_layout="HWIO"
  example: conv_transpose([[[1, 2]]], [[[1, 10, 100]]], strides=[2]) == [[[1, 10, 102, 20, 200]]]
  covers: [Sentis.ConvTranspose, Barracuda.Conv2DTrans]
  library:
    - like: T[8, 64, 28, 28], T[64, 64, 4, 4], T[64], strides=[2, 2], pads=[1, 1, 1, 1]
      open: [N, Cg, Mg, I]
      zeros: [b]
      wide: true
      saves: true

.pool:
  shapes: &pool
    types: float
    inputs:
      x: T[N, C at channels, I...]
    define:
      <<: *window_sizes
      K: kernel_shape
      # With ceil_mode, a last window that would start in the padding is dropped.
      O: >-
        min((room + strides - 1) // strides, (I + before - 1) // strides) + 1
        if ceil_mode and auto_pad == "NOTSET" else room // strides + 1
    require: *window_rules
  attributes: &pool_attributes
    kernel_shape: ints
    <<: *window_attributes
    ceil_mode: false

max_pool:
  <<: *pool
  doc: The largest value in each window, and its flat index in x taken as NCHW. The first wins a tie.
  onnx: MaxPool
  outputs:
    y: T[N, C at channels, O...]
    indices: i64[N, C at channels, O...]
  attributes:
    <<: *pool_attributes
    storage_order: int = 0
  require:
    <<: *window_rules
    storage_order == 0 or storage_order == 1: storage_order must be 0 or 1, but is {storage_order}
  picks_by_order: true
  formula: |
    y[n, c, o...] max= skip(x[n, c, o * strides + k * dilations - before]) for k in K
    tap[n, c, o...] min= cast(flat(k, K), to="i32")
        if _wins(skip(x[n, c, o * strides + k * dilations - before]), y[n, c, o...]) else prod(K) for k in K
    order = len(I) - 1 - upto(len(I)) if storage_order == 1 else upto(len(I))
    indices[n, c, o...] max= flat([n, c, (o * strides + k * dilations - before)[order]...], [N, C, I[order]...])
        if tap[n, c, o...] == flat(k, K) else -1 for k in K
  derivatives:
    x: |
      dx[n, c, o * strides + k * dilations - before] += dy[n, c, o...] if tap[n, c, o...] == flat(k, K) else 0
          for k in K
  samples:
    - T[a, n, 2 * h, 2 * w], kernel_shape=[2, 2], strides=[2, 2]
    - T[a, n, h + 1, w + 1], kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1
    - T[a, b, n + 6], kernel_shape=[3], dilations=[3]
    - T[a, c + 1, h + 3, w + 2, n], kernel_shape=[2, 4, 3], strides=[1, 3, 2], layout="NHWC"
  example: max_pool([[[1, 2, 6], [4, 0, -1]]], kernel_shape=[2]) == [[[2, 6], [4, 0]]]
  covers: [Sentis.MaxPool, Barracuda.MaxPool2D, MagmaDNN.PoolingOp]
  library:
    - &even_halves
      like: T[8, 64, 28, 28], kernel_shape=[2, 2], strides=[2, 2]
      open: [N, C, O]
      tied: {I: 2 * O}
      results: [y]
      when: all(I == 2 * O)
    - like: T[8, 64, 27, 27], kernel_shape=[2, 2], strides=[2, 2]
      open: [N, C, I]
      results: [y]
    - like: T[8, 64, 56, 56], kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]
      open: [N, C, I]
      results: [y]

_wins:
  doc: Whether x is what made a maximum what it is.
  inputs: [x, top]
  formula: y = x == top or x != x

avg_pool:
  <<: *pool
  doc: The mean of each window.
  onnx: AveragePool
  outputs:
    y: T[N, C at channels, O...]
  attributes:
    <<: *pool_attributes
    count_include_pad: false
  formula: |
    lowest = -before * count_include_pad
    limit = I + after * count_include_pad
    area[o...] += cast(all(o * strides + k * dilations - before >= lowest)
        and all(o * strides + k * dilations - before < limit), to=T) for o in O, k in K
    total[n, c, o...] += fill(x[n, c, o * strides + k * dilations - before], 0) for o in O, k in K
    y[n, c, o...] = total[n, c, o...] / area[o...]
  samples:
    - T[a, n, 2 * h, 2 * w], kernel_shape=[2, 2], strides=[2, 2]
    - T[a, n, h + 2, w + 2], kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1
    - T[a, b, n + 3], kernel_shape=[4], pads=[2, 2]
    - T[a, c + 1, h + 3, w + 2, n], kernel_shape=[2, 4, 3], strides=[1, 3, 2], layout="NHWC"
  example: avg_pool([[[1, 2, 6], [4, 0, -1]]], kernel_shape=[2]) == [[[1.5, 4], [2, -0.5]]]
  covers: [Sentis.AveragePool, Barracuda.AvgPool2D, MagmaDNN.PoolingOp]
  library:
    - *even_halves
    - like: T[8, 64, 27, 27], kernel_shape=[2, 2], strides=[2, 2]
      open: [N, C, I]

.global_pool: &global_pool
  types: float
  inputs:
    x: T[N, C at channels, I...]
  attributes: *layout
  define: *channel_axes
  require:
    len(I) >= 1: x needs a batch axis, a channel axis and at least one spatial axis
  samples:
    - T[a, n, h, w]
    - T[a, h, w, n], layout="NHWC"

global_max_pool:
  <<: *global_pool
  doc: The largest value of each channel, with the spatial axes kept as 1. The first takes the gradient of a tie.
  onnx: GlobalMaxPool
  body: y = reduce_max(x, spatial)
  derivatives:
    x: |
      top = reshaped(y, [N, C])
      slope = reshaped(dy, [N, C])
      first[n, c] min= cast(flat(i, I), to="i32") if _wins(x[n, c, i...], top[n, c]) else prod(I)
      dx[n, c, i...] = slope[n, c] if cast(flat(i, I), to="i32") == first[n, c] else 0
  example: global_max_pool([[[1, 2, 6], [4, 0, -1]]]) == [[[6], [4]]]
  covers: [Sentis.GlobalMaxPool, Barracuda.GlobalMaxPool2D]

global_avg_pool:
  <<: *global_pool
  doc: The mean of each channel, with the spatial axes kept as 1.
  onnx: GlobalAveragePool
  body: y = reduce_mean(x, spatial)
  example: global_avg_pool([[[1, 2, 6], [4, 0, -1]]]) == [[[3], [1]]]
  covers: [Sentis.GlobalAveragePool, Barracuda.GlobalAvgPool2D]

global_mean_variance_pool:
  <<: *global_pool
  doc: The mean of each channel and its biased variance, side by side on the first spatial axis.
  body: |
    mean = reduce_mean(x, spatial)
    variance = _moments(x, spatial)
    y = concat(mean, reshaped(variance, shape_of(mean)) if prod(I) > 0 else mean, axis=spatial[0])
  example: global_mean_variance_pool([[[1, 2, 6], [4, 0, -1]]]) == [[[3, 4.6666667], [1, 4.6666667]]]
  covers: [Barracuda.GlobalAvgVariancePool2D]
  library:
    - <<: *open_planes
      like: T[8, 64, 784]
      saves: true

# ---- Moving data

reshape:
  doc: The same elements in another shape. A 0 keeps that axis's size, and one -1 takes what is left.
  onnx: Reshape
  types: any
  inputs:
    data: T[D...]
  attributes:
    shape: ints
    allowzero: false
  define:
    copied: same(shape, 0) and not allowzero
    wanted: "[D..., repeat(0, len(shape))...][:len(shape)] if copied else shape"
    open: same(wanted, -1)
  require:
    count(open) <= 1: only one size in {shape} can be -1
    count(copied[len(D):]) == 0: a 0 in {shape} stands past the input's last axis
  body: y = reshaped(data, prod(D) // prod(1 if open else wanted) if count(open) > 0 and open else wanted)
  samples:
    - T[a, n, m], shape=[0, -1]
    - T[n, 6], shape=[-1, 2, 3]
    - T[n, m], shape=[m, 1, n]
  example: reshape([[1, -2, 3], [4, 0.5, -6]], shape=[3, -1]) == [[1, -2], [3, 4], [0.5, -6]]
  covers: [Sentis.Reshape, Barracuda.Reshape, OperationsSpan.Unflatten]
  aliases: true

flatten:
  doc: A matrix of the axes before `axis` by the axes from it on.
  onnx: Flatten
  types: any
  inputs:
    input: T[D...]
  attributes:
    axis: int = 1
  require:
    -len(D) <= axis and axis <= len(D): there is no axis {axis}
  body: y = reshaped(input, [prod(D[:axis]), prod(D[axis:])])
  samples:
    - T[a, n, b, m]
    - T[n, a, m], axis=-1
    - T[n, m], axis=0
  example: flatten([[[1, 2, 6], [4, 0, -1]]]) == [[1, 2, 6, 4, 0, -1]]
  covers: [Barracuda.Flatten, OperationsSpan.Flatten, MagmaDNN.FlattenOp]
  aliases: true

squeeze:
  doc: Drops the given axes, which must have the size 1, or all those that do.
  onnx: Squeeze
  types: any
  inputs:
    data: T[K..., U... at axes]
  attributes:
    axes: ints = which(is_one(shape_of(data)))
  require:
    all(U == 1): the axes {axes} have the sizes {U}, not 1
  formula: y[k...] = data[k..., 0 * U]
  samples:
    - T[n, 1, m, 1], axes=[1, -1]
  example: squeeze([[[1, 2, 6], [4, 0, -1]]]) == [[1, 2, 6], [4, 0, -1]]
  aliases: true

unsqueeze:
  doc: Adds axes of the size 1, at the given places of the result.
  onnx: Unsqueeze
  types: any
  inputs:
    data: T[K...]
  outputs:
    y: T[K..., repeat(1, len(axes))... at axes]
  attributes:
    axes: ints
  formula: y[k..., u...] = data[k...]
  samples:
    - T[n, m], axes=[-1, 0]
  example: unsqueeze([1, 2], axes=[1]) == [[1], [2]]
  aliases: true

expand:
  doc: Broadcasts the input together with a shape.
  onnx: Expand
  types: any
  inputs:
    input: T[D...]
  outputs:
    y: T[broadcast(D, shape)...]
  attributes:
    shape: ints
  formula: y[i...] = input[aligned(i, D)]
  samples:
    - T[n, 1, m], shape=[1, a, 1]
    - T[n, 1], shape=[a, n, m]
  example: expand([[1], [2]], shape=[1, 3]) == [[1, 1, 1], [2, 2, 2]]
  covers: [Sentis.Expand]

tile:
  doc: Repeats the input along each axis.
  onnx: Tile from 6
  types: any
  inputs:
    input: T[D...]
  outputs:
    y: T[(repeats * D)...]
  attributes:
    repeats: ints
  require:
    len(repeats) == len(D) and all(repeats >= 0): repeats needs a count for each axis, but is {repeats}
  formula: y[r * D + i] = input[i...] for r in repeats
  samples:
    - T[n, m], repeats=[2, 3]
    - T[a, n, 1], repeats=[1, b, m]
  example: tile([[1, 2]], repeats=[2, 2]) == [[1, 2, 1, 2], [1, 2, 1, 2]]
  covers: [Sentis.Tile, Barracuda.Tile]

transpose:
  doc: Puts the input's axis perm[i] in position i. By default it reverses the axes.
  onnx: Transpose
  types: any
  inputs:
    data: T[D... at perm]
  outputs:
    y: T[D...]
  attributes:
    perm: ints = rank(data) - 1 - upto(rank(data))
  formula: y[i...] = data[i...]
  samples:
    - T[n, m]
    - T[a, n, h, w], perm=[0, 2, 3, 1]
    - T[n, a, m], perm=[1, 0, 2]
    - T[a, 2, b, 1, c, 2, h, n], perm=[7, 1, 0, 5, 4, 6, 3, 2]
  example: transpose([[1, -2, 3], [4, 0.5, -6]]) == [[1, 4], [-2, 0.5], [3, -6]]
  covers: [Sentis.Transpose, Barracuda.Transpose, MagmaDNN.TransposeOp]

concat:
  doc: Joins any number of tensors along an axis.
  onnx: Concat
  types: any
  inputs:
    a: T[A..., N at axis, B...]
    b: T[A..., M at axis, B...]
  outputs:
    y: T[A..., N + M, B...]
  attributes:
    axis: int
  variadic: true
  formula: y[i..., j, k...] = a[i..., j, k...] if j < N else b[i..., j - N, k...]
  samples:
    - T[a, n], T[a, m], axis=1
    - T[a, n], T[b, n], T[c, n], axis=-2
  example: concat([[1], [2]], [[3, 4], [5, 6]], axis=1) == [[1, 3, 4], [2, 5, 6]]
  covers: [Sentis.Concat, Barracuda.Concat]

split:
  doc: Cuts along an axis, into the given lengths or into num_outputs parts, of which the last may be shorter.
  onnx: Split
  types: any
  inputs:
    input: T[K..., D at axis]
  outputs: [parts]
  attributes:
    split: ints = none
    axis: int = 0
    num_outputs: int = none
  define:
    share: (D + num_outputs - 1) // num_outputs
    lengths: split if given(split) else max(min(share, D - share * upto(num_outputs)), 0)
  require:
    given(split) != given(num_outputs): give either split or num_outputs
    given(split) or num_outputs >= 1: num_outputs must be at least 1
    not given(split) or all(split >= 0) and sum(split) == D: the lengths {split} do not add up to {D}
  body: |
    parts = []
    first = 0
    for i in 0..len(lengths) - 1:
      parts = [parts..., _window(input, [axis], [first], [1], [lengths[i]])]
      first = first + lengths[i]
  samples:
    - T[n, 3 * m], axis=1, num_outputs=3
    - T[n + 2, m], split=[n, 0, 2]
    - T[7, m], num_outputs=4
  example: split([1, 2, 3, 4, 5], num_outputs=2) == [1, 2, 3]
  covers: [Sentis.Split]

slice:
  doc: Takes the positions from starts up to ends, in steps that may be negative. A negative position counts from the
    end, and one past either end is held there.
  onnx: Slice
  types: any
  inputs:
    data: T[K..., D... at axes]
  attributes:
    starts: ints
    ends: ints
    <<: &stepping
      axes: ints = upto(len(starts))
      steps: ints = repeat(1, len(starts))
  define:
    # The markers for "to the end" are brought in first, so that no arithmetic on them overflows.
    <<: &first_position
      far: 2 ^ 52
      from: max(min(starts, far), -far) if is_known(starts) else starts
      first: min(max(from + D if from < 0 else from, 0), D if steps > 0 else D - 1)
    to: max(min(ends, far), -far) if is_known(ends) else ends
    last: D if same(to, far) else -1 if same(to, -far) else to + D if to < 0 else to
    stride: max(min(steps, far), -far)
    lengths: max(-((first - (min(last, D) if steps > 0 else max(last, -1))) // stride), 0)
  require:
    <<: &stepping_rules
      len(axes) == len(starts) and len(steps) == len(starts): starts, axes and steps need the same number of values
      all(steps != 0): a step cannot be 0
    len(ends) == len(starts): starts and ends need the same number of values
  body: y = _window(data, axes, first, stride, lengths)
  samples:
    - T[n + 2, m + 3], starts=[1, 2], ends=[-1, 9223372036854775807]
    - T[a, n, m], starts=[-1, 1], ends=[-9223372036854775808, 1000], axes=[2, 1], steps=[-1, 2]
    - T[n, m], starts=[100], ends=[0], axes=[-1], steps=[-3]
  example: slice([10, 20, 30, 40], starts=[-1], ends=[0], steps=[-2]) == [40, 20]
  covers: [Sentis.Slice, Barracuda.StridedSlice]

_window:
  doc: The given numbers of positions along some axes, from the first ones in steps.
  inputs:
    x: T[K..., D... at axes]
  outputs:
    y: T[K..., lengths... at axes]
  attributes: {axes: ints, first: ints, steps: ints, lengths: ints}
  formula: y[k..., i...] = x[k..., first + i * steps]

slice_set:
  doc: x with a window replaced by the values. Assigned to a state, it writes the window alone.
  types: any
  inputs:
    x: T[K..., D... at axes]
    values: T[K..., M... at axes]
  attributes:
    starts: ints
    <<: *stepping
  define:
    <<: *first_position
    last: first + (M - 1) * steps
  require:
    <<: *stepping_rules
    prod(M) == 0 or all(0 <= last and last < D and first < D): the values do not fit from {starts} on
  formula: y[k..., first + i * steps] = values[k..., i...] onto x
  samples:
    - T[n + 3, m + 2], T[n, m], starts=[2, 1]
    - T[a, 2 * n], T[a, n], starts=[-1], axes=[1], steps=[-2]
  example: slice_set([1, 2, 3, 4], [8, 9], starts=[1], steps=[2]) == [1, 8, 3, 9]
  covers: [Sentis.SliceSet]

copy_strided:
  doc: The target with `count` blocks of `length` elements replaced by blocks of x. Both are taken as flat.
  types: any
  inputs:
    target: T[D...]
    x: T[E...]
  attributes:
    count: int
    length: int
    offset: int = 0
    stride: int = length
    target_offset: int = 0
    target_stride: int = length
  define:
    offsets: "[offset, target_offset]"
    reach: (count - 1) * [stride, target_stride]
  require:
    count >= 0 and length >= 0: count and length cannot be negative
    count * length == 0 or all(offsets + min(reach, 0) >= 0 and offsets + max(reach, 0) + length <= [prod(E), prod(D)]):
      the blocks go outside x or the target
  body: |
    source = reshaped(x, [prod(E)])
    flat_target = reshaped(target, [prod(D)])
    written[target_offset + b * target_stride + j] = source[offset + b * stride + j] onto flat_target
        for b in count, j in length
    y = reshaped(written, D)
  samples:
    - T[n, m + 3], T[n, m + 1], count=n, length=m, offset=1, stride=m + 1, target_offset=2, target_stride=m + 3
    - T[n + 4], T[3 * n], count=3, length=n, target_stride=2
  example: copy_strided([0, 0, 0, 0, 0], [1, 2, 3, 4], count=2, length=2, target_stride=3) == [1, 2, 0, 3, 4]
  covers: [Sentis.MemCopyStride]

pad:
  doc: Adds values before and after each axis, and crops where a pad is negative. The pads are all the starts and then
    all the ends.
  onnx: Pad
  types: any
  inputs:
    data: T[K..., D... at axes]
  outputs:
    y: T[K..., (before + D + after)... at axes]
  attributes:
    pads: ints
    constant_value: 0
    axes: ints = upto(rank(data))
    mode: {one_of: [constant, reflect, edge, symmetric, wrap]}
  define:
    before: pads[:len(D)]
    after: pads[len(D):]
    kept: D + min(before, 0) + min(after, 0)
  require:
    len(pads) == 2 * len(D): the pads {pads} need a start for each axis, and then an end for each
    mode == "constant" or all(kept >= 1 or before <= 0 and after <= 0): an empty axis has no values to repeat
  accepts_nan: true
  body: |
    if mode == "constant":
      y[k..., i...] = fill(data[k..., i - before], cast(constant_value, to=T))
    else:
      grown = _window(data, axes, max(-before, 0), repeat(1, len(D)), kept)
      for i in 0..len(D) - 1:
        grown = _repeat_edges(grown, axes[i], max(before[i], 0), max(after[i], 0), mode)
      y = grown
  samples:
    - T[a, b, h, w], pads=[0, 0, 1, 2, 0, 0, 2, 1], constant_value=0
    - T[n + 1, m], pads=[-1, 9, 3, 0], constant_value=1.5
    - T[a, h + 2, w + 3], pads=[1, 3, 2, 1], axes=[1, 2], mode="reflect"
    - T[h + 1, w], pads=[-1, 2, 3, 1], mode="edge"
    - T[h, w], pads=[0, 4, 2, 1], mode="symmetric"
    - T[h, w], pads=[1, 0, 0, 5], mode="wrap"
  example: pad([1, 2, 3], pads=[2, 1], mode="reflect") == [3, 2, 1, 2, 3, 2]
  covers: [Sentis.Pad, Barracuda.Border2D, Barracuda.Pad2DReflect, Barracuda.Pad2DSymmetric, Barracuda.Pad2DEdge]

_repeat_edges:
  doc: Pads one axis with its own values.
  inputs:
    x: T[K..., D at axis]
  outputs:
    y: T[K..., before + D + after at axis]
  attributes: {axis: int, before: int, after: int, mode: string}
  define:
    period: max(D if mode == "wrap" else 2 * D - 2 if mode == "reflect" else 2 * D, 1)
    mirror: period - 1 if mode == "symmetric" else period
  formula: |
    y[k..., i] = x[k..., i - before] if before <= i and i < before + D
        else x[k..., 0 if i < before else D - 1] if mode == "edge"
        else x[k..., (i - before) % period] if mode == "wrap"
        else x[k..., min(min((i - before) % period, mirror - (i - before) % period), D - 1)]

depth_to_space:
  doc: Moves blocks of channels into squares of pixels.
  onnx: DepthToSpace
  types: any
  inputs:
    input: T[N, blocksize * blocksize * C at channels, H, W]
  outputs:
    y: T[N, C at channels, H * blocksize, W * blocksize]
  attributes: &blocks
    blocksize: int
    mode: {one_of: [DCR, CRD]}
    <<: *layout
  define: &block_axes
    <<: *channel_axes
    digits: '[1, 2, 0] if mode == "DCR" else [0, 1, 2]'
    radices: "[C, blocksize, blocksize][digits]"
  require: &valid_blocksize
    blocksize >= 1: blocksize must be at least 1, but is {blocksize}
  formula: |
    y[n, c, h * blocksize + i, w * blocksize + j] = input[n, flat([c, i, j][digits], radices), h, w]
        for i in blocksize, j in blocksize
  samples:
    - T[a, 4 * b, h, w], blocksize=2, mode="CRD"
    - T[a, h, w, 9 * n], blocksize=3, layout="NHWC"
  example: >-
    depth_to_space([[[[1]], [[2]], [[3]], [[4]], [[5]], [[6]], [[7]], [[8]]]], blocksize=2) == [[[[1, 3], [5, 7]], [[2,
    4], [6, 8]]]]
  covers: [Sentis.DepthToSpace]
  library:
    - &open_blocks
      like: T[8, 64, 56, 56], blocksize=2
      open: [N, C, H, W]
    - <<: *open_blocks
      like: T[8, 64, 56, 56], blocksize=2, mode="CRD"

space_to_depth:
  doc: Moves squares of pixels into blocks of channels.
  onnx: SpaceToDepth
  types: any
  inputs:
    input: T[N, C at channels, blocksize * H, blocksize * W]
  outputs:
    y: T[N, blocksize * blocksize * C at channels, H, W]
  attributes: *blocks
  define: *block_axes
  require: *valid_blocksize
  formula: |
    y[n, flat([c, i, j][digits], radices), h, w] = input[n, c, h * blocksize + i, w * blocksize + j]
        for i in blocksize, j in blocksize
  samples:
    - T[a, b, 2 * h, 2 * w], blocksize=2
    - T[a, 3 * h, 3 * w, n], blocksize=3, layout="NHWC"
  example: >-
    space_to_depth([[[[1, 2], [4, 8]], [[3, 1], [0, -2]]]], blocksize=2) == [[[[1]], [[3]], [[2]], [[1]], [[4]], [[0]],
    [[8]], [[-2]]]]
  covers: [Sentis.SpaceToDepth]
  library:
    - *open_blocks
    - <<: *open_blocks
      like: T[8, 64, 56, 56], blocksize=2, mode="CRD"

trilu:
  doc: Keeps the upper or lower triangle of the last two axes, from the diagonal k on, and zeroes the rest.
  onnx: Trilu
  types: any
  inputs:
    input: T[B..., N, M]
  outputs:
    y: T[B..., N, M]
  attributes:
    k: int = 0
    upper: true
  formula: y[b..., i, j] = input[b..., i, j] if (j - i >= k if upper else j - i <= k) else cast(0, to=T)
  samples:
    - T[a, n, m]
    - T[n, m + 64], k=-2, upper=0
  example: trilu([[1, -2, 3], [4, 0.5, -6]], k=1) == [[0, -2, 3], [0, 0, -6]]
  covers: [Sentis.Tril, Sentis.Triu]

# ---- Making tensors

full:
  doc: A tensor of one value.
  onnx: ConstantOfShape
  inputs: {}
  outputs:
    y: dtype[shape...]
  attributes:
    shape: ints
    value: 0
    <<: &any_type
      dtype: {one_of: [f32, f64, f16, i64, i32, i8, u8, bool]}
  accepts_nan: true
  formula: y[i...] = value
  samples:
    - shape=[n, m], value=1.5
    - shape=[n], value=-3, dtype="i32"
  example: full(shape=[2, 1], value=7) == [[7], [7]]
  covers: [Sentis.MemSet, Sentis.MemClear]

range:
  doc: The values from start up to limit, in steps of delta. Whole numbers give i64 and others f32, unless dtype says.
  onnx: Range
  inputs: {}
  attributes:
    start: number
    limit: number
    delta: 1
    dtype: string = "f32" if is_float(start + limit + delta) else "i64"
  define:
    length: max(-((start - limit) // delta), 0)
  require:
    delta != 0: delta cannot be 0
  formula: y[i] = cast(start + i * delta, to=dtype) for i in length
  samples:
    - 0, n * m, dtype="f32"
    - n, -4, -3
    - 0.5, 9, 0.25
  example: range(10, 3, -3) == [10, 7, 4]
  covers: [Sentis.Range]
  library:
    - like: 0, 4096, dtype="f32"
      open: [length]
      numbers: [start, delta]

shape:
  doc: The sizes of the axes from start up to end. It can stand wherever a list of sizes can.
  onnx: Shape
  inputs:
    data: T[D...]
  attributes:
    start: int = 0
    end: int = none
  body: y = tensor_of(D[start:end])
  samples:
    - T[a, n, m]
    - u8[a, n, m], start=-2
  example: shape([[1, -2, 3], [4, 0.5, -6]]) == [2, 3]

size:
  doc: The number of elements. It can stand wherever a size can.
  onnx: Size
  inputs:
    data: T[D...]
  body: y = tensor_of(prod(D))
  samples:
    - T[a, n, m]
  example: size([[1, -2, 3], [4, 0.5, -6]]) == 6

one_hot:
  doc: Adds an axis of `depth` values, with the second of `values` at each index and the first elsewhere. A negative
    index counts from the end, and one out of range marks nothing.
  onnx: OneHot
  types: {I: number}
  inputs:
    indices: I[J...]
  outputs:
    y: dtype[J..., depth at axis]
  attributes:
    depth: int
    values: [0, 1]
    axis: int = -1
    <<: *any_type
  require:
    len(values) == 2: values needs the value for off and the value for on
    depth < 2 ^ 31: depth must be below 2^31
  accepts_nan: true
  formula: |
    hot = cast(clip(_wrapped(indices, depth), -1, depth), to="i32")
    y[j..., d] = cast(values[1], to=dtype) if cast(d, to="i32") == hot[j...] else cast(values[0], to=dtype)
  samples:
    - i64[n], depth=m
    - i32[a, n], depth=5, values=[-1, 3], axis=1, dtype="i32"
  example: one_hot(i64([2, -3, 5]), depth=3) == [[0, 0, 1], [1, 0, 0], [0, 0, 0]]
  covers: [Sentis.OneHot, Barracuda.OneHot]
  library:
    - like: i64[512], depth=512
      open: [J, depth]
      as: {J: "[prod(J)]"}
      tied: {axis: "-1"}
      when: (axis + 1) % (len(J) + 1) == 0

# ---- Indexing. A negative index counts from the end, and one out of range ends the call with OPF_BAD_INDEX.

_wrapped:
  doc: An index that counts from the end of an axis, as one that counts from its start.
  inputs: [index, size]
  formula: |
    whole = cast(index, to="i64")
    y = whole + (size if whole < 0 else 0)

gather:
  doc: Picks positions along an axis.
  onnx: Gather
  types: &indexed {T: any, I: index}
  inputs:
    data: T[A..., N at axis, B...]
    indices: I[J...]
  outputs:
    y: T[A..., J..., B...]
  attributes:
    axis: int = 0
  formula: |
    place = _wrapped(indices, N)
    y[a..., j..., b...] = data[a..., place[j...], b...]
  samples:
    - T[n, m], i64[a, b]
    - T[a, n], i32[m], axis=1
    - T[n, m], i64[]
  example: gather([[1, -2, 3], [4, 0.5, -6]], i64([2, 0]), axis=1) == [[3, 1], [-6, 4]]
  covers: [Sentis.Gather, Barracuda.Gather]

embedding:
  doc: The rows of a table that the indices name.
  types: {T: float, I: index}
  inputs:
    table: T[N, D]
    indices: I[J...]
  body: y = gather(table, indices)
  samples:
    - T[n, m], i64[a, k]
  example: embedding([[1, -2, 3], [4, 0.5, -6]], i64([1, 1, 0])) == [[4, 0.5, -6], [4, 0.5, -6], [1, -2, 3]]

gather_elements:
  doc: Picks one element along an axis for each index. The result has the shape of the indices.
  onnx: GatherElements
  types: *indexed
  inputs:
    data: T[N at axis, R...]
    indices: I[M at axis, J...]
  outputs:
    y: T[M at axis, J...]
  attributes:
    axis: int = 0
  require: &indices_fit
    len(J) == len(R) and all(J <= R): on the other axes, the indices must fit within the data
  formula: y[m, j...] = data[_wrapped(indices[m, j...], N), j...] for j in J
  samples:
    - T[n, m], i64[n, k], axis=1
    - T[n, a + 1, m], i32[k, a, m]
  example: gather_elements([[1, -2, 3], [4, 0.5, -6]], i64([[2], [1]]), axis=1) == [[3], [0.5]]
  covers: [Sentis.GatherElements]
  library:
    - &open_rows
      like: T[512, 512], i64[512, 512], axis=1
      open: [N, M, J]
      tied: {R: J}
      when: all(J == R) and I == "i64"
      saves: true

gather_nd:
  doc: Picks the slices that the last axis of the indices names, within each of batch_dims leading axes.
  onnx: GatherND
  types: *indexed
  inputs:
    data: T[B... at upto(batch_dims), D...]
    indices: I[B... at upto(batch_dims), J..., Q]
  attributes:
    batch_dims: int = 0
  require:
    batch_dims >= 0: batch_dims cannot be negative, but is {batch_dims}
  formula: |
    place = _flat_places(indices, D)
    rows = reshaped(data, [B..., prod(D[:Q]), D[Q:]...])
    y[b..., j..., r...] = rows[b..., place[b..., j...], r...] for b in B
  samples:
    - T[h, w, m], i64[n, 2]
    - T[a, n, m], i32[a, b, k, 1], batch_dims=1
  example: gather_nd([[1, -2, 3], [4, 0.5, -6]], i64([[1, 2], [0, 1]])) == [-6, -2]
  covers: [Sentis.GatherND]

_flat_places:
  doc: The row-major position that each list of indices names, or -1 if one of them is out of range.
  inputs:
    indices: I[J..., Q]
  attributes: {D: ints}
  require:
    is_known(Q) and Q <= len(D): the last axis of the indices names {Q} axes, which the data does not have
  formula: |
    y[j...] = cast(0, to="i64") for j in J
    for q in 0..Q - 1:
      step[j...] = _wrapped(indices[j..., q], D[q])
      y = y * D[q] + step if y >= 0 and step >= 0 and step < D[q] else -1

scatter_elements:
  doc: The data with the updates written, or reduced, where the indices say along an axis. With no reduction, the last
    of several updates to one element stays.
  onnx: [ScatterElements, Scatter]
  types: &updated {T: [number, i8, u8], I: index}
  inputs:
    data: T[N at axis, R...]
    indices: I[M at axis, J...]
    updates: T[M at axis, J...]
  attributes:
    axis: int = 0
    <<: &combining
      reduction: {one_of: [none, add, mul, max, min, mean]}
  require: *indices_fit
  formula: |
    if reduction == "none":
      y[_wrapped(indices[m, j...], N), j...] = updates[m, j...] onto data for j in J
    if reduction == "add" or reduction == "mean":
      y[_wrapped(indices[m, j...], N), j...] += updates[m, j...] onto data for j in J
    if reduction == "mul":
      y[_wrapped(indices[m, j...], N), j...] *= updates[m, j...] onto data for j in J
    if reduction == "max":
      y[_wrapped(indices[m, j...], N), j...] max= updates[m, j...] onto data for j in J
    if reduction == "min":
      y[_wrapped(indices[m, j...], N), j...] min= updates[m, j...] onto data for j in J
    if reduction == "mean":
      counts[n, r...] = cast(1, to=T) for n in N, r in R
      counts[_wrapped(indices[m, j...], N), j...] += 1 onto counts for j in J
      counts = transpose(counts, [(1 + upto(len(R)))[:axis % rank(y)]..., 0, (1 + upto(len(R)))[axis % rank(y):]...])
      y = y / counts if is_float(y) else y // counts
  samples:
    - T[n, m], i64[n, k], T[n, k], axis=1, reduction="add"
    - T[n, a + 1, m], i32[k, a, m], T[k, a, m]
    - T[n, m], i32[a, m], T[a, m], reduction="mul"
    - T[n, m], i32[k, m], T[k, m], reduction="max"
    - T[a, n, m], i32[a, k, m], T[a, k, m], axis=1, reduction="mean"
  example: scatter_elements([1, 2, 3], i64([2, 0, 2]), [10, 20, 40], reduction="add") == [21, 2, 53]
  covers: [Sentis.ScatterElements]
  library:
    - <<: *open_rows
      like: T[512, 512], i64[512, 512], T[512, 512], axis=1, reduction="add"

scatter_nd:
  doc: The data with the updates written, or reduced, into the slices that the last axis of the indices names.
  onnx: ScatterND
  types: *updated
  inputs:
    data: T[D...]
    indices: I[J..., Q]
    updates: T[J..., D[Q:]...]
  attributes: *combining
  define:
    width: prod(D[Q:])
  body: |
    places = reshaped(_flat_places(indices, D), [prod(J), 1])
    outside = expand(places if places >= 0 else prod(D[:Q]), [prod(J), width])
    rows = reshaped(data, [prod(D[:Q]), width])
    y = reshaped(scatter_elements(rows, outside, reshaped(updates, [prod(J), width]), reduction=reduction), D)
  samples:
    - T[n, m], i64[k, 1], T[k, m]
    - T[h, w, m], i32[a, n, 2], T[a, n, m], reduction="add"
    - T[h, w], i32[n, 2], T[n], reduction="min"
  example: scatter_nd([[1, -2, 3], [4, 0.5, -6]], i64([[1, 0], [0, 2]]), [10, 20]) == [[1, -2, 20], [10, 0.5, -6]]
  covers: [Sentis.ScatterND]

tensor_scatter:
  doc: A cache with the update written along an axis, from each sample's own position. In circular mode it goes round
    the end. Assigned to a state, it writes the update alone.
  onnx: TensorScatter
  types: *indexed
  inputs:
    past_cache: T[N, M at axis, R...]
    update: T[N, L at axis, R...]
    write_indices: optional I[N]
  outputs:
    y: T[N, M at axis, R...]
  attributes:
    axis: int = -2
    mode: {one_of: [linear, circular]}
  require:
    axis % rank(update) != 0: the axis cannot be that of the batch
    L <= M: the update is longer than the cache
  formula: |
    place[n, s] = cast(write_indices[n] if given(write_indices) else 0, to="i64") + s for n in N, s in L
    place = place % M if mode == "circular" else place
    y[n, place[n, s], r...] = update[n, s, r...] onto past_cache
  derivatives:  # no two updates meet
    past_cache: dpast_cache[n, place[n, s], r...] = cast(0, to=T) onto dy for r in R
    update: dupdate[n, s, r...] = dy[n, place[n, s], r...]
    write_indices: 0
  samples:
    - T[a, b, n + h + 9, w], T[a, b, h, w], i64[a]
    - T[a, n + h, w], T[a, h, w], i32[a], axis=1, mode="circular"
  example: tensor_scatter([[[1], [2], [3]]], [[[8], [9]]], i64([2]), mode="circular") == [[[9], [2], [8]]]

compress:
  doc: The slices along an axis whose condition is not zero, followed by zeros, and their number. With no axis, the
    input is flattened first.
  onnx: Compress
  types: {T: any}
  inputs:
    input: T[D...]
    condition: C[M]
  outputs: [y, length]
  attributes:
    axis: int = none
  body: y, length = _keep(input if given(axis) else reshaped(input, [prod(D)]), condition, axis if given(axis) else 0)
  samples:
    - T[n, m], bool[n], axis=0
    - T[a, n + 1], bool[n], axis=1
    - T[n, m], i32[n]
  example: compress([1, 2, 3, 4], bool([0, 1, 0, 1])) == [2, 4, 0, 0]
  covers: [Sentis.CompressWithIndices]
  library:
    - like: T[512, 512], bool[512], axis=0
      open: [D, M]
      as: {D: "[D[0], prod(D[1:])]"}
      saves: true

_keep:
  doc: The work of compress.
  inputs:
    x: T[N at axis, R...]
    condition: C[M]
  outputs:
    y: T[M at axis, R...]
    length: i64[]
  attributes: {axis: int}
  require:
    M <= N and M < 2 ^ 31: the condition is longer than the axis, or than 2^31 - 1
  formula: |
    kept = cast(cast(condition, to="bool"), to="i32")
    earlier = cumsum(kept, 0, exclusive=1)
    length += kept[m]
    # Each slice goes to the next free place, where a later one replaces it unless it is kept.
    first[m] = cast(0, to="i32") for m in M
    source[earlier[m]] = cast(m, to="i32") onto first
    y[m, r...] = x[source[m], r...] if below(m, length) else cast(0, to=T)

# ---- Random numbers. They depend on the caller's `seed` and `step`, and on each op's own seed or else its turn.

_random_sources:
  doc: The caller's seed and step, the number of this op's stream, and the position of a scan around it.
  inputs: {}
  attributes: &own_seed
    seed: number = none
  body: y = _random_sources(seed)

_shift_down:
  doc: Shifts the bits of x down, and zeros in.
  inputs: [x, count]
  formula: y = _shift_down(x, count)

_stirred:
  doc: One round of a hash.
  inputs: [x, shift, factor]
  formula: y = bitwise_xor(x, _shift_down(x, shift)) * factor

_hash:
  doc: Every bit of the result depends on every bit of x. The constants are SplitMix64's, or for i32 lowbias32's.
  inputs: [x]
  formula: |
    if type_of(x) == "i64":
      y = _stirred(_stirred(_stirred(x + 0x9e3779b97f4a7c15, 30, 0xbf58476d1ce4e5b9), 27, 0x94d049bb133111eb), 31, 1)
    else:
      y = _stirred(_stirred(_stirred(x, 16, 0x7feb352d), 15, 0x846ca68b), 16, 1)

_key:
  doc: What one tensor of random numbers is drawn from. An op that draws two gives them different parts.
  inputs: {}
  attributes:
    <<: *own_seed
    part: int = 0
  formula: |
    given_seed, step, stream, position = _random_sources(seed)
    y = _hash(_hash(_hash(_hash(given_seed) + step) + stream) + (2 * position + part))

_uniform:
  doc: Multiples of 2^-24 from 0 up to 1. Each is a hash of its position and a key, so no order of work can change it.
  inputs:
    key: i64[]
  outputs:
    y: dtype[shape...]
  attributes:
    shape: ints
    dtype: string
  require:
    prod(shape) <= 2 ^ 32: one random op can draw at most 2^32 numbers
  formula: |
    low = cast(key, to="i32")
    high = cast(_shift_down(key, 32), to="i32")
    y[i...] = cast(_shift_down(_hash(_hash(cast(flat(i, shape), to="i32") + low) + high), 8), to=dtype) * 2 ^ -24

_between:
  doc: The value that lies that share of the way from low to high, but never high itself.
  inputs: [share]
  attributes: {low: number, high: number}
  formula: |
    y = low + (high - low) * share
    y = low if y == high else y  # rounding can reach it

_uniform_between:
  doc: What `random_uniform` draws from a key.
  inputs:
    key: i64[]
  attributes: {shape: ints, dtype: string, low: number, high: number}
  body: y = _between(_uniform(key, shape, dtype), low, high)
  library:
    - like: i64[], shape=[65536], dtype="f32", low=0, high=1
      open: [shape]
      as: {shape: "[prod(shape)]"}
      numbers: [low, high]

_trials:
  doc: What `bernoulli` draws from a key.
  types: float
  inputs:
    chances: T[D...]
    key: i64[]
  attributes: {dtype: string}
  body: y = cast(_uniform(key, D, T) < chances, to=dtype)
  library:
    - like: T[65536], i64[], dtype="f32"
      open: [D]
      as: {D: "[prod(D)]"}

_thinned:
  doc: What `dropout` draws from a key.
  types: float
  inputs:
    data: T[D...]
    key: i64[]
  outputs: [y, mask]
  attributes: {ratio: number, gain: number}
  body: |
    mask = _uniform(key, D, T) >= ratio
    y = data * gain if mask else 0
  library:
    - like: T[65536], i64[], ratio=0.5, gain=2
      open: [D]
      as: {D: "[prod(D)]"}
      numbers: [ratio, gain]

random_uniform:
  doc: Uniform numbers from low up to high.
  onnx: RandomUniform
  inputs: {}
  attributes:
    shape: ints
    low: 0
    high: 1
    <<: &float_draws
      <<: *own_seed
      dtype: {one_of: [f32, f64]}
  require:
    -inf < low and low <= high and high < inf: low and high must be finite and in order, but are {low} and {high}
  body: y = _uniform_between(_key(seed), shape, dtype, low, high)
  samples:
    - shape=[n, m]
    - shape=[n], low=-2, high=3, seed=1.5, dtype="f64"
  example: random_uniform(shape=[2], low=3, high=3) == [3, 3]
  covers: [Sentis.RandomUniform, Barracuda.RandomUniform]

random_normal:
  doc: Normal numbers, whose standard deviation is the scale.
  onnx: RandomNormal
  inputs: {}
  attributes:
    shape: ints
    mean: 0
    scale: 1
    <<: *float_draws
  require:
    scale >= 0: scale cannot be negative, but is {scale}
  body: |
    radius = sqrt(-2 * log(1 - _uniform(_key(seed), shape, dtype)))
    y = mean + scale * radius * cos(pi * _uniform(_key(seed, part=1), shape, dtype))
  samples:
    - shape=[n, m]
    - shape=[n], mean=-2, scale=3, seed=7
  example: random_normal(shape=[2], mean=3, scale=0) == [3, 3]
  covers: [Sentis.RandomNormal, Barracuda.RandomNormal, Barracuda.Gaussian]

bernoulli:
  doc: 1 with the probability that each element gives, and otherwise 0.
  onnx: Bernoulli
  types: float
  inputs:
    input: T[D...]
  attributes:
    dtype: string = T
    <<: *own_seed
  body: y = _trials(input, _key(seed), dtype)
  samples:
    - T[n, m]
    - T[n], dtype="i32"
  example: bernoulli([0, 1, 1, 0]) == [0, 1, 1, 0]
  covers: [Sentis.Bernoulli, Barracuda.Bernoulli]

sample_cdf:
  doc: For each draw, the first position at which the running sum of the probabilities reaches it, or else the last.
  types: float
  inputs:
    x: T[B..., C]
    random: T[B..., S]
  body: y = _first_to_reach(cumsum(x, -1), random)
  samples:
    - T[n, m], T[n, a]
  example: sample_cdf([[0.25, 0.5, 0.25]], [[0, 0.25, 0.5, 2]]) == [[0, 0, 1, 2]]
  covers: [Sentis.TopP]

_first_to_reach:
  doc: For each draw, the first position whose level is no lower, or else the last.
  inputs:
    levels: T[B..., C]
    draws: T[B..., S]
  require:
    1 <= C and C < 2 ^ 31: there must be from 1 to 2^31 - 1 classes
  define:
    # Many draws descend a tree of block maxima, so that the time does not grow with S * C.
    depth: 0 if is_known(S) and S <= 32 else count(C > capacities) if is_known(C) else 6
    capacities: "[2 ^ 6, 2 ^ 9, 2 ^ 12, 2 ^ 15, 2 ^ 18, 2 ^ 21, 2 ^ 24]"
  body: |
    tree = [levels]
    for level in 1..depth:
      tree = [_block_maxima(tree[0]), tree...]
    y = _search_row(tree[0], draws)
    for level in 1..depth:
      y = _search_block(tree[level], draws, y)

_block_maxima:
  doc: The largest of each eight levels, without NaN.
  inputs:
    levels: T[B..., C]
  body: |
    ordered = levels if levels == levels else -inf
    y[b..., c] max= fill(ordered[b..., 8 * c + k], -inf) for c in (C + 7) // 8, k in 8

_search_row:
  doc: The search of _first_to_reach among all positions.
  inputs:
    levels: T[B..., C]
    draws: T[B..., S]
  formula: y[b..., s] min= cast(c, to="i32") if levels[b..., c] >= draws[b..., s] else C - 1

_search_block:
  doc: The search of _first_to_reach among the eight positions of each draw's block.
  inputs:
    levels: T[B..., C]
    draws: T[B..., S]
    blocks: i32[B..., S]
  body: |
    positions[b..., k, s] = min(8 * blocks[b..., s] + cast(k, to="i32"), cast(C - 1, to="i32")) for k in 8
    y[b..., s] min= positions[b..., k, s] if levels[b..., positions[b..., k, s]] >= draws[b..., s] else C - 1

multinomial:
  doc: Draws classes, with replacement, from each row of logits.
  onnx: Multinomial
  types: float
  inputs:
    input: T[N, C]
  attributes:
    sample_size: int = 1
    dtype: {one_of: [i32, i64, f32, f64]}
    <<: *own_seed
  body: |
    weights = exp(input - reduce_max(input, [1]))
    levels = cumsum(weights, 1) if weights > 0 else 0  # so that rounding cannot pick an impossible class
    y = cast(_first_to_reach(levels, (1 - _uniform(_key(seed), [N, sample_size], T)) * reduce_max(levels, [1])), to=dtype)
  samples:
    - T[n, m], sample_size=a
    - T[n, m], dtype="f32"
  example: multinomial([[-inf, 0, -inf], [5, -inf, -inf]], sample_size=2) == [[1, 1], [0, 0]]
  covers: [Barracuda.Multinomial]

dropout:
  doc: In training, zeroes each element with the probability `ratio` and scales the others up. Its second result says
    which were kept.
  onnx: Dropout
  types: float
  inputs:
    data: T[D...]
  outputs: [y, mask]
  attributes:
    ratio: 0.5
    training_mode: bool = training()
    <<: *own_seed
  require:
    0 <= ratio and ratio <= 1: ratio must be from 0 to 1, but is {ratio}
  body: |
    if training_mode and ratio > 0:
      y, mask = _thinned(data, _key(seed), ratio, 1 / (1 - ratio) if ratio < 1 else 0)
    else:
      mask = full(D, 1, "bool")
      y = data
  samples:
    - T[n, m], ratio=0.25, training_mode=1
    - T[n]
  example: dropout([-1.5, 0.25, 2], ratio=1, training_mode=1) == [0, 0, 0]
  covers: [Barracuda.Dropout, MagmaDNN.DropoutOp]

# ---- Resampling

resize:
  doc: Resamples to new sizes, or by scales, one axis after another.
  onnx: Resize(x, roi, scales, sizes) from 11
  types: float
  inputs:
    x: T[D...]
  attributes:
    scales: numbers = none
    sizes: ints = none
    axes: ints = upto(len(D))
    <<: &sampling
      mode: {one_of: [nearest, linear, cubic]}
      coordinate_transformation_mode:
        one_of: [half_pixel, half_pixel_symmetric, pytorch_half_pixel, align_corners, asymmetric, tf_crop_and_resize,
          tf_half_pixel_for_nn]
      nearest_mode: {one_of: [round_prefer_floor, round_prefer_ceil, floor, ceil]}
      cubic_coeff_a: -0.75
      antialias: false
      exclude_outside: false
      extrapolation_value: 0
    roi: numbers = [repeat(0, len(axes))..., repeat(1, len(axes))...]
    keep_aspect_ratio_policy: {one_of: [stretch, not_larger, not_smaller]}
  define:
    crops: coordinate_transformation_mode == "tf_crop_and_resize"
    keeps_aspect: given(sizes) and keep_aspect_ratio_policy != "stretch"
    asked: scales if given(scales) else sizes
  require:
    given(scales) != given(sizes): give either scales or sizes
    len(asked) == len(axes): "{asked} needs one value for each of the axes {axes}"
    not given(scales) or all(scales > 0): the scales {scales} must be above 0
    not crops or len(roi) == 2 * len(axes): roi needs a start for each axis, and then an end for each
    not keeps_aspect or is_known([D[axes]..., sizes...]): keep_aspect_ratio_policy needs sizes that are numbers
    given(scales) or all(D[axes] >= 1 or sizes == 0): an empty axis cannot be resized
    all(roi == roi) and cubic_coeff_a == cubic_coeff_a: roi and cubic_coeff_a cannot be NaN
  accepts_nan: true
  body: |
    up = asked
    down = repeat(1, len(axes)) if given(scales) else D[axes]
    lengths = scaled(D[axes], scales) if given(scales) else sizes
    if keeps_aspect:
      chosen = 0
      for i in 0..len(axes) - 1:
        is_smaller = up[i] * down[chosen] < up[chosen] * down[i]
        chosen = i if is_smaller == (keep_aspect_ratio_policy == "not_larger") else chosen
      lengths = (2 * D[axes] * up[chosen] + down[chosen]) // (2 * down[chosen])
      up = repeat(up[chosen], len(axes))
      down = repeat(down[chosen], len(axes))
    y = x
    # The last axis is the slowest to resample, so it has its turn while the tensor is smallest.
    grows = not is_known([D..., lengths...]) or prod(lengths) > prod(D[axes])
    for turn in 0..len(axes) - 1:
      i = len(axes) - 1 - turn if grows else turn
      window = [roi[i], roi[len(axes) + i]] if crops else [0, 1]
      if not same(up[i], down[i]) or not all(window == [0, 1]):
        factor = up[i] if given(scales) else max(up[i], 1)
        y = _resize_axis(y, axes[i], lengths[i], factor, down[i], window..., mode, coordinate_transformation_mode,
            nearest_mode, cubic_coeff_a, antialias, exclude_outside, extrapolation_value)
  samples:
    - T[a, b, h, w], sizes=[2 * h, 2 * w], axes=[2, 3], mode="linear"
    - T[a, b, h, w], scales=[1, 1, 2, 3], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    - T[a, b, h, w], sizes=[n + 1, m + 1], axes=[2, 3], mode="cubic", coordinate_transformation_mode="align_corners"
    - T[a, b, 3 * h, 2 * w + 1], sizes=[h, w], axes=[2, 3], mode="linear", antialias=1, exclude_outside=1
  example: resize([[[[0, 8]]]], sizes=[1, 4], axes=[2, 3], mode="linear") == [[[[0, 2, 6, 8]]]]
  covers: [Sentis.Resize]
  library:
    - &twice_the_sides
      like: T[8, 16, 56, 56], scales=[1, 1, 2, 2], mode="linear"
      open: [D]
      tied: {scales: "[2, 2]", sizes: none, axes: "[2, 3]", roi: "[0, 0, 1, 1]"}
      when: all(up == down * (1 + (axes % 4 >= 2))) and count(axes % 4 >= 2) == 2
    - <<: *twice_the_sides
      like: T[8, 16, 56, 56], scales=[1, 1, 2, 2], coordinate_transformation_mode="asymmetric", nearest_mode="floor"

_resize_axis:
  doc: One axis of resize, which grows by the factor up / down. It is a weighted gather.
  inputs:
    x: T[A..., N at axis, B...]
  outputs:
    y: T[A..., M, B...]
  attributes:
    axis: int
    M: int
    up: number
    down: number
    start: number
    end: number
    <<: *sampling
  define:
    rule: coordinate_transformation_mode
    exact: N * up * 1.0 / down
    support: 1 if mode == "linear" else 2
    reach: max(-(-support * down // up), support) if antialias else support
    taps: 1 if mode == "nearest" else 2 * reach
    length: shape_of(x)[axis]
    copies: >-
      0 if not is_known([up, down]) else M // max(length, 1) if is_known([M, length]) else scaled([1], [up])[0]
    is_multiple: copies >= 1 and same(M, copies * length) and up == copies * down
    rounds_within: rule == "asymmetric" and nearest_mode == "floor"
      or rule == "half_pixel" and nearest_mode == "round_prefer_floor"
  cases:
    - when: mode == "nearest" and is_multiple and rounds_within
      formula: y[a..., i * copies + r, b...] = x[a..., i, b...] for r in copies
    - formula: |
        if rule == "align_corners":
          source[o] = cast(o * (N - 1) * 1.0 / max(M - 1, 1), to="f64") for o in M
        if rule == "tf_crop_and_resize":
          source[o] = cast((N - 1) * (start + (end - start) * (0.5 if M == 1 else o * 1.0 / max(M - 1, 1))), to="f64")
              for o in M
        if rule != "align_corners" and rule != "tf_crop_and_resize":
          half = 0 if rule == "asymmetric" else 0.5
          shift = N / 2.0 * (1 - M / exact) if rule == "half_pixel_symmetric"
              else 0.5 if rule == "tf_half_pixel_for_nn" else 0
          unscaled[o] = cast((o + half) * 1.0 * down / up, to="f64") for o in M
          if is_rounded_f32(up):  # a model's scale, with which its runtimes divide in float32
            unscaled = _round_to_f32(unscaled)
          source[o] = cast(0 if rule == "pytorch_half_pixel" and M == 1
              else unscaled[o] - half + shift, to="f64") for o in M
        if mode == "nearest":
          first = ceil(source - 0.5) if nearest_mode == "round_prefer_floor"
              else floor(source + 0.5) if nearest_mode == "round_prefer_ceil" else nearest_mode(source)
        else:
          first = floor(source) - (reach - 1)
        place[t, o] = cast(clip(first[o] + t, 0, N - 1), to="i64") for t in taps
        gap[t, o] = abs(source[o] - first[o] - t) * (min(up * 1.0 / down, 1) if antialias else 1) for t in taps
        share = max(1 - gap, 0) if mode == "linear" else _cubic(gap, cubic_coeff_a)
        if exclude_outside:
          share[t, o] = share[t, o] if first[o] + t >= 0 and first[o] + t < N else 0
        weight = cast(share / reduce_sum(share, [0]) if antialias or exclude_outside else share, to=T)
        y[a..., o, b...] += x[a..., place[t, o], b...] * (1 if mode == "nearest" else weight[t, o])
        if rule == "tf_crop_and_resize":
          y[a..., o, b...] = y[a..., o, b...] if 0 <= source[o] and source[o] <= N - 1 else extrapolation_value

_round_to_f32:
  doc: Rounds to float32 and gives a float64, in the reference too.
  inputs: [x]
  formula: y = _round_to_f32(x)

_cubic:
  doc: The weight of a sample at a distance, in Keys's cubic interpolation.
  inputs: [d, a]
  formula: y = ((a + 2) * d - (a + 3)) * d * d + 1 if d <= 1 else (((d - 5) * d + 8) * d - 4) * a if d < 2 else 0

upsample:
  doc: Resizes by one scale for each axis, measuring from the corner and rounding down.
  onnx: Upsample
  types: float
  inputs: [x]
  attributes:
    scales: numbers
    mode: {one_of: [nearest, linear]}
  body: y = resize(x, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
  samples:
    - T[a, b, h, w], scales=[1, 1, 2, 2]
    - T[a, b, h, w], scales=[1, 1, 1.5, 3]
  example: upsample([[[[1, 2]]]], scales=[1, 1, 1, 2]) == [[[[1, 1, 2, 2]]]]
  covers: [Barracuda.Upsample2D]

roi_align:
  doc: Pools each box [x1, y1, x2, y2] into a grid, from bilinear samples. A sampling_ratio of 0 takes about one
    sample for each pixel. Only x has a gradient.
  onnx: RoiAlign
  types: {T: float, I: index}
  inputs:
    x: T[N, C at channels, H, W]
    rois: T[R, 4]
    batch_indices: I[R]
  outputs:
    y: T[R, C at channels, output_height, output_width]
  attributes:
    mode: {one_of: [avg, max]}
    output_height: int = 1
    output_width: int = 1
    <<: &box_sampling
      sampling_ratio: int = 0
      spatial_scale: 1
      coordinate_transformation_mode: {one_of: [half_pixel, output_half_pixel]}
    layout: {one_of: [NCHW, NHWC]}
  define: *channel_axes
  require:
    H >= 1 and W >= 1 and H < 2 ^ 24 and W < 2 ^ 24: the sides of x must be from 1 to 2^24 - 1
    0 < spatial_scale and spatial_scale < inf: spatial_scale must be finite and above 0, but is {spatial_scale}
  formula: |
    settings = [sampling_ratio, spatial_scale, coordinate_transformation_mode]
    rows, row_weights, heights, all_rows = _box_samples(stop_gradient(rois), 1, H, output_height, settings...)
    columns, column_weights, widths, all_columns = _box_samples(stop_gradient(rois), 0, W, output_width, settings...)
    samples = all_rows * all_columns
    images = batch_indices if samples > 0 else 0
    pixels[n, h, w, c] = x[n, c, h, w]
    if mode == "avg":
      pooled[r, i, j, c] += row_weights[r, i, s, a] * column_weights[r, j, t, b]
          * pixels[images[r], rows[r, i, s, a], columns[r, j, t, b], c]
          if below(s, heights[r, i]) and below(t, widths[r, j]) else 0
    else:
      pooled[r, i, j, c] max= row_weights[r, i, s, a] * column_weights[r, j, t, b]
          * pixels[images[r], rows[r, i, s, a], columns[r, j, t, b], c]
          if below(s, heights[r, i]) and below(t, widths[r, j]) else -inf
    scale = 1 / max(samples, 1)
    y[r, c, i, j] = pooled[r, i, j, c] * scale[r] if mode == "avg" else 0 if samples[r] == 0 else pooled[r, i, j, c]
  samples:
    - T[a, n, h, w], T[k, 4], i64[k], output_height=7, output_width=7, sampling_ratio=2
    - T[a, n, h, w], T[k, 4], i32[k], spatial_scale=3, coordinate_transformation_mode="output_half_pixel"
    - T[a, h, w, n], T[b, 4], i32[b], mode="max", output_height=2, spatial_scale=2.5, layout="NHWC"
  example: >-
    roi_align([[[[1, 2, 3], [4, 8, 16]]]], [[0.5, 0, 3, 2]], i64([0]), output_width=2) == [[[[4.0625, 8.515625]]]]
  covers: [Sentis.RoiAlign]
  library:
    - like: T[2, 256, 50, 50], T[256, 4], i64[256], output_height=7, output_width=7, sampling_ratio=2
      open: [N, C, H, W, R, output_height, output_width]
      numbers: [spatial_scale]

_box_samples:
  doc: Along one axis, the two pixels of each sample of each bin of each box, and their weights. Then how many samples
    of a bin are worth taking, and how many it has in all.
  inputs:
    rois: T[R, 4]
  outputs: [places, weights, taken, samples]
  attributes:
    side: int
    length: int
    bins: int
    <<: *box_sampling
  define:
    is_centred: coordinate_transformation_mode == "half_pixel"
    # Samples stand over half a pixel apart, so this many reach from before the image to past it.
    most: sampling_ratio if sampling_ratio > 0 else 2 * length + 10
  formula: |
    start[r] = rois[r, side] * spatial_scale - (0.5 if is_centred else 0)
    span[r] = (rois[r, side + 2] - rois[r, side]) * spatial_scale
    bin = (span if is_centred else max(span, 1)) / bins
    samples = full([R], sampling_ratio, T) if sampling_ratio > 0 else max(ceil(bin), 0)
    pitch = bin / samples
    corner[r, i] = start[r] + i * bin[r] for i in bins
    skipped[r, i] = cast(0, to=T) if sampling_ratio > 0
        else clip(floor((-2 - corner[r, i]) / pitch[r]), 0, samples[r] - 1)
    taken[r, i] = cast(min(samples[r] - skipped[r, i], most) if samples[r] > 0 else 0, to="i32")
    position[r, i, s] = corner[r, i] + (skipped[r, i] + (cast(s, to=T) + 0.5)) * pitch[r] for s in most
    held = min(position if position > 0 else 0, length - 1)
    places[r, i, s, a] = min(cast(held[r, i, s], to="i32") + a, length - 1) for a in 2
    fraction = held - floor(held)
    weights[r, i, s, a] = (1 - fraction[r, i, s] if a < 1 else fraction[r, i, s])
        if position[r, i, s] >= -1 and position[r, i, s] <= length else 0 for a in 2
    # Only a fixed number of samples is small enough to store.
    are_few = is_known(sampling_ratio) and sampling_ratio > 0
    many_places = held if are_few else places
    many_weights = held if are_few else weights
  recompute: [position, held, fraction, many_places, many_weights]

# ---- Recurrences. Past a sequence's length, the output is 0 and the state is held.

.recurrence:
  op: &recurrence
    types: {T: float, I: index}
    inputs: &recurrent_inputs
      x: T[S at layout, N at 1 - layout, F]
      w: T[D, gates * H, F]
      r: T[D, gates * H, H]
      b: optional T[D, 2 * gates * H]
      sequence_lens: optional I[N]
      initial_h: optional T[D at layout, N at 1 - layout, H]
    outputs: &recurrent_outputs
      y: T[S at layout, D at 1 + layout, N at 2 - 2 * layout, H]
      y_h: T[D at layout, N at 1 - layout, H]
    require:
      hidden_size == H: hidden_size is {hidden_size}, but r has {H} columns
      D == (2 if direction == "bidirectional" else 1): the weights are for {D} directions, but direction is {direction}
      len(activations) % len(usual) == 0 and len(activations) > 0: each direction needs activations like {usual}
      layout == 0 or layout == 1: layout must be 0 or 1, but is {layout}
      not given(clip) or clip >= 0: clip cannot be negative, but is {clip}
  attributes: &recurrent_attributes
    hidden_size: int = H
    direction: {one_of: [forward, reverse, bidirectional]}
    layout: int = 0
    clip: number = none
  activations: &activations
    activations: strings = usual
    activation_alpha: numbers = []
    activation_beta: numbers = []
  define: &recurrent_settings
    settings: "[gates, len(usual), direction, layout, clip, activations, activation_alpha, activation_beta]"

lstm:
  <<: *recurrence
  doc: Long short-term memory. The gates are in the order input, output, forget, cell.
  onnx: LSTM
  inputs: &all_recurrent_inputs
    <<: *recurrent_inputs
    initial_c: optional T[D at layout, N at 1 - layout, H]
    p: optional T[D, 3 * H]
  outputs:
    <<: *recurrent_outputs
    y_c: T[D at layout, N at 1 - layout, H]
  attributes:
    <<: [*recurrent_attributes, {input_forget: false}, *activations]
  define:
    <<: *recurrent_settings
    gates: 4
    usual: '["Sigmoid", "Tanh", "Tanh"]'
  body: |
    y, y_h, y_c = _recur(x, w, r, b, sequence_lens, initial_h, initial_c, p, "_lstm_step", input_forget, settings...)
  samples:
    - T[h, a, n], T[1, 4 * m, n], T[1, 4 * m, m], T[1, 8 * m]
    - >-
      T[h, a, b], T[2, 4 * w, b], T[2, 4 * w, w], T[2, 8 * w], initial_h=T[2, a, w], initial_c=T[2, a, w],
      direction="bidirectional"
    - >-
      T[a, h, b], T[1, 4 * c, b], T[1, 4 * c, c], sequence_lens=i32[a], p=T[1, 3 * c],
      direction="reverse", layout=1, clip=2.5, input_forget=1,
      activations=["HardSigmoid", "Softsign", "ScaledTanh"], activation_alpha=[0.3, 2], activation_beta=[0.4, 0.5]
  example: >-
    lstm([[[0.5]], [[1]]], [[[0.5], [1], [-1], [2]]], [[[1], [-0.5], [0.25], [1]]]) == [[[[0.25133312]]],
    [[[0.46263524]]]]
  covers: [Sentis.LSTM]

gru:
  <<: *recurrence
  doc: Gated recurrent unit. The gates are in the order update, reset, hidden. PyTorch's weights need
    linear_before_reset, and their first two gates swapped.
  onnx: GRU
  attributes:
    <<: [*recurrent_attributes, {linear_before_reset: false}, *activations]
  define:
    <<: *recurrent_settings
    gates: 3
    usual: '["Sigmoid", "Tanh"]'
  body: y, y_h = _recur(x, w, r, b, sequence_lens, initial_h, none, none, "_gru_step", linear_before_reset, settings...)
  samples:
    - T[h, a, n], T[1, 3 * m, n], T[1, 3 * m, m], T[1, 6 * m], linear_before_reset=1
    - T[a, h, b], T[2, 3 * w, b], T[2, 3 * w, w], T[2, 6 * w], i32[a], T[a, 2, w], direction="bidirectional", layout=1
  example: >-
    gru([[[0.5]], [[-1]]], [[[0.5], [1], [2]]], [[[1], [-0.5], [0.25]]], [[0.1, 0.2, 0.3, 0, 0, 0.5]],
    linear_before_reset=1) == [[[[0.38305767]]], [[[-0.26991357]]]]

rnn:
  <<: *recurrence
  doc: A plain recurrent layer.
  onnx: RNN
  attributes:
    <<: [*recurrent_attributes, *activations]
  define:
    <<: *recurrent_settings
    gates: 1
    usual: '["Tanh"]'
  body: y, y_h = _recur(x, w, r, b, sequence_lens, initial_h, none, none, "_rnn_step", false, settings...)
  samples:
    - T[h, a, n], T[1, m, n], T[1, m, m], T[1, 2 * m]
    - >-
      T[h, a, b], T[2, w, b], T[2, w, w], initial_h=T[2, a, w], direction="bidirectional",
      activations=["Softplus", "LeakyRelu"], activation_alpha=[0.25]
  example: rnn([[[0.5]], [[-1]]], [[[2]]], [[[0.5]]], [[0.1, 0.2]]) == [[[[0.86172316]]], [[[-0.85356397]]]]

_recur:
  doc: Runs a step over a sequence, in each direction. A step has a variant, and `each` of the activations.
  inputs: *all_recurrent_inputs
  outputs: [y, y_h, y_c]
  attributes:
    step: string
    variant: bool
    gates: int
    each: int
    direction: string
    layout: int
    clip: number = none
    activations: strings
    activation_alpha: numbers
    activation_beta: numbers
  body: |
    sides = []
    for d in 0..D - 1:
      is_reversed = direction == "reverse" or d == 1
      order = [S - 1, -1] if is_reversed else [0, 1]
      sequence = _window(transpose(x, [1, 0, 2]) if layout == 1 else x, [0], order[:1], order[1:], [S])
      shift = order[1] * max(S - cast(sequence_lens, to="i64"), 0) if given(sequence_lens) else none
      first_h = _direction_state(initial_h, d, layout) if given(initial_h) else none
      first_c = _direction_state(initial_c, d, layout) if given(initial_c) else none
      functions = [d * each % len(activations), clip, activations, activation_alpha, activation_beta]
      outputs, h, c = _recur_forward(sequence, w[d], r[d], b[d] if given(b) else none, shift, first_h, first_c,
          p[d] if given(p) else none, step, variant, gates, functions...)
      in_order = unsqueeze(_window(outputs, [0], order[:1], order[1:], [S]), [1])
      in_order = transpose(in_order, [2, 0, 1, 3]) if layout == 1 else in_order
      sides = [sides..., [in_order, unsqueeze(h, [layout]), unsqueeze(c, [layout])]]
    y = concat(sides[0][0], sides[1][0], axis=1 + layout) if D == 2 else sides[0][0]
    y_h = concat(sides[0][1], sides[1][1], axis=layout) if D == 2 else sides[0][1]
    y_c = concat(sides[0][2], sides[1][2], axis=layout) if D == 2 else sides[0][2]

_direction_state:
  doc: The initial state of one direction.
  inputs:
    states: T[D at layout, N at 1 - layout, H]
  attributes: {direction: int, layout: int}
  formula: y[n, j] = states[direction, n, j]

_recur_forward:
  doc: Runs a step from the first position to the last. A row takes part at the positions t with 0 <= t + shift < S.
  inputs:
    x: T[S, N, F]
    w: T[gates * H, F]
    r: T[gates * H, H]
    b: optional T[2 * gates * H]
    shift: optional i64[N]
    initial_h: optional T[N, H]
    initial_c: optional T[N, H]
    p: optional T[3 * H]
  outputs:
    y: T[S, N, H]
    h: T[N, H]
    c: T[N, H]
  attributes:
    step: string
    variant: bool
    gates: int
    slot: int = 0
    clip: number = none
    activations: strings
    alphas: numbers = []
    betas: numbers = []
  define:
    width: gates * H
    # A GRU's reset gate stands before the last product, or after it and its bias.
    early: 2 * H if gates == 3 and not variant else width
    has_inner_bias: gates == 3 and variant and given(b)
  body: |
    drives = einsum(x, w, equation="snf,gf->sng")
    bias = none
    if given(b):
      outer, inner = split(b, [width, width])
      drives = drives + (outer if has_inner_bias else outer + inner)
      bias = inner if has_inner_bias else none
    first, second = split(r, [early, width - early])
    h[n, j] = initial_h[n, j] if given(initial_h) else cast(0, to=T)
    c[n, j] = initial_c[n, j] if given(initial_c) else cast(0, to=T)
    scan drive in drives, t in S:
      new_h, new_c = step(drive, h, c, first, second, bias, p, variant, slot, clip, activations, alphas, betas)
      is_live = unsqueeze(shift >= -t and shift < S - t, [1]) if given(shift) else true
      h = new_h if is_live else h
      c = new_c if is_live else c
      yield y = new_h if is_live else 0
  library:
    - &open_recurrence
      like: >-
        T[64, 4, 256], T[256, 256], T[256, 256], T[512], i64[4], T[4, 256], step="_rnn_step", variant=false, gates=1,
        activations=["Tanh"]
      open: [S, N, F, H]
      zeros: [b, shift, initial_h]
      saves: true
    - <<: *open_recurrence
      like: >-
        T[64, 4, 256], T[768, 256], T[768, 256], T[1536], i64[4], T[4, 256], step="_gru_step", variant=true, gates=3,
        activations=["Sigmoid", "Tanh"]
    - <<: *open_recurrence
      like: >-
        T[64, 4, 256], T[768, 256], T[768, 256], T[1536], i64[4], T[4, 256], step="_gru_step", variant=false, gates=3,
        activations=["Sigmoid", "Tanh"]
    - <<: *open_recurrence
      like: >-
        T[64, 4, 256], T[1024, 256], T[1024, 256], T[2048], i64[4], T[4, 256], T[4, 256], step="_lstm_step",
        variant=false, gates=4, activations=["Sigmoid", "Tanh", "Tanh"]
      zeros: [b, shift, initial_h, initial_c]

_rnn_step: &recurrent_step
  doc: One step of a plain recurrent layer.
  inputs:
    drive: T[N, G]
    h: T[N, H]
    c: T[N, H]
    first: T[E, H]
    second: T[L, H]
    bias: optional T[G]
    p: optional T[3 * H]
  outputs: [new_h, new_c]
  attributes:
    variant: bool
    <<: &choosing_activations
      slot: int
      clip: number = none
      activations: strings
      alphas: numbers
      betas: numbers
  define:
    f: "[slot, clip, activations, alphas, betas]"
    g: "[slot + 1, f[1:]...]"
    unclipped: "[slot + 2, none, f[2:]...]"
  body: |
    new_h = _activate(drive + gemm(h, first, trans_b=1), f...)
    new_c = c

_gru_step:
  <<: *recurrent_step
  doc: One step of a GRU. The variant applies the reset gate after the product.
  body: |
    echo = gemm(h, first, bias, trans_b=1)
    update[n, j] = _activate(drive[n, j] + echo[n, j], f...) for j in H
    reset[n, j] = _activate(drive[n, H + j] + echo[n, H + j], f...) for j in H
    if variant:
      recalled[n, j] = reset[n, j] * echo[n, 2 * H + j]
    else:
      recalled = gemm(reset * h, second, trans_b=1)
    fresh[n, j] = _activate(drive[n, 2 * H + j] + recalled[n, j], g...)
    new_h = (1 - update) * fresh + update * h
    new_c = c

_lstm_step:
  <<: *recurrent_step
  doc: One step of an LSTM. The variant forgets as much as it lets in.
  body: |
    z = drive + gemm(h, first, trans_b=1)
    keep_in[n, j] = _activate(z[n, j] + p[j] * c[n, j] if given(p) else z[n, j], f...) for j in H
    keep_old[n, j] = 1 - keep_in[n, j] if variant
        else _activate(z[n, 2 * H + j] + p[2 * H + j] * c[n, j] if given(p) else z[n, 2 * H + j], f...)
    fresh[n, j] = _activate(z[n, 3 * H + j], g...) for j in H
    new_c = keep_old * c + keep_in * fresh
    shown[n, j] = _activate(z[n, H + j] + p[H + j] * new_c[n, j] if given(p) else z[n, H + j], f...)
    new_h = shown * _activate(new_c, unclipped...)

_activate:
  doc: One of a recurrence's activations, by its ONNX name or that of any op. Those that have an alpha or a beta take
    the next of the given ones.
  inputs: [x]
  attributes: *choosing_activations
  define:
    name: activations[slot]
    earlier: activations[:slot]
    betas_taken: count(earlier == "Affine" or earlier == "ScaledTanh" or earlier == "HardSigmoid")
    alphas_taken: betas_taken + count(earlier == "LeakyRelu" or earlier == "ThresholdedRelu" or earlier == "Elu")
    usual: >-
      [0.01] if name == "LeakyRelu" else [0.2, 0.5] if name == "HardSigmoid" else [1, 0] if name == "Affine" else [1, 1]
    alpha: "[alphas[alphas_taken:]..., usual[0]][0]"
    beta: "[betas[betas_taken:]..., usual[1]][0]"
  formula: |
    z = clip(x, -clip, clip) if given(clip) else x
    y = sigmoid(z) if name == "Sigmoid" else tanh(z) if name == "Tanh" else relu(z) if name == "Relu"
        else alpha * z + beta if name == "Affine" else alpha * tanh(beta * z) if name == "ScaledTanh"
        else leaky_relu(z, alpha) if name == "LeakyRelu" else thresholded_relu(z, alpha) if name == "ThresholdedRelu"
        else hard_sigmoid(z, alpha, beta) if name == "HardSigmoid" else elu(z, alpha) if name == "Elu"
        else softsign(z) if name == "Softsign" else softplus(z) if name == "Softplus" else name(z)

# ---- Losses

.pointwise_loss: &pointwise_loss
  types: float
  inputs:
    input: T[D...]
    target: T[D...]
  attributes: &averaging
    reduction: {one_of: [mean, batch_mean, sum, none]}
  samples:
    - T[n, m], T[n, m]
    - T[n], T[n], reduction="none"

_averaged:
  doc: Losses averaged over all elements, averaged over the batch, summed or left as they are.
  inputs:
    losses: T[D...]
  attributes: *averaging
  define:
    counted: D if reduction == "mean" else D[:1] if reduction == "batch_mean" else []
  body: y = losses if reduction == "none" else reduce_sum(losses, keepdims=0) / prod(counted)

mse_loss:
  <<: *pointwise_loss
  doc: Squared error, averaged over all elements, averaged over the batch, summed or left as it is.
  body: y = _averaged(square(input - target), reduction)
  samples:
    - T[n, m], T[n, m]
    - T[n, m], T[n, m], reduction="batch_mean"
    - T[n], T[n], reduction="sum"
    - T[n], T[n], reduction="none"
  example: mse_loss([-1.5, 0.25, 2], [1, 0, 2]) == 2.1041667
  covers: [OperationsSpan.MeanSquaredErrorLoss, OperationsSpan.MeanSquaredErrorLossGradient]
  library:
    - &mean_loss
      like: T[65536], T[65536]
      open: [D]
      as: {D: "[prod(D)]"}

huber_loss:
  <<: *pointwise_loss
  doc: Half the squared error up to delta, and a straight line from there on.
  attributes:
    delta: 1
    <<: *averaging
  require:
    delta > 0: delta must be above 0
  body: y = _averaged(_huber(input - target, delta), reduction)
  example: huber_loss([-1.5, 0.25, 2], [1, 0, 2]) == 0.67708333
  library:
    - <<: *mean_loss
      numbers: [delta]

_huber:
  doc: The Huber loss of one error.
  inputs: [x]
  attributes: {delta: number}
  formula: y = 0.5 * x * x if abs(x) < delta else delta * (abs(x) - 0.5 * delta)
  derivatives:
    x: dy * clip(x, -delta, delta)

binary_cross_entropy:
  <<: *pointwise_loss
  doc: Cross-entropy of logits against targets from 0 to 1.
  body: y = _averaged(_logistic_loss(input, target), reduction)
  example: binary_cross_entropy([-1.5, 0.25, 2], [1, 0, 0.5]) == 1.2180936

_logistic_loss:
  doc: The cross-entropy of one logit.
  inputs: [x, target]
  formula: y = x * ((1 if x > 0 else 0) - target) + log1p(_decay(-abs(x)))
  derivatives:
    x: dy * (sigmoid(x) - target)
    target: -dy * x

cross_entropy:
  <<: *pointwise_loss
  doc: Cross-entropy of probabilities against dense targets, averaged over the batch or summed. Probabilities of 0 or
    less are left out.
  attributes:
    reduction: {one_of: [mean, sum]}
  body: |
    logs = log(1 if input <= 0 else input)
    y = -_averaged(target * logs, "batch_mean" if reduction == "mean" else "sum")
  samples:
    - T[n, m], T[n, m]
    - T[n], T[n], reduction="sum"
  example: cross_entropy([[0.25, 0.75], [1, 0]], [[0, 1], [0.5, 0.5]]) == 0.14384104
  covers: [MagmaDNN.CrossEntropyOp]

nll_loss:
  doc: The negated log-probability of each target class, with classes on axis 1. Their mean is weighted by class.
  onnx: NegativeLogLikelihoodLoss
  types: {T: float, I: index}
  inputs:
    input: T[N, C, D...]
    target: I[N, D...]
    weight: optional T[C]
  attributes: &class_loss
    reduction: {one_of: [mean, element_mean, sum, none]}
    ignore_index: int = -100
  formula: |
    class[n, d...] = 0 if target[n, d...] == ignore_index else target[n, d...]
    counts[n, d...] = 0 if target[n, d...] == ignore_index
        else weight[class[n, d...]] if given(weight) else cast(1, to=T)
    losses[n, d...] = 0 if target[n, d...] == ignore_index else -counts[n, d...] * input[n, class[n, d...], d...]
    y = _reduce_loss(losses, reduce_sum(counts, keepdims=0), C, reduction)
  samples:
    - T[n, m], i64[n]
    - T[a, n, m], i32[a, m], T[n], ignore_index=1, reduction="sum"
  example: nll_loss([[-1, -2], [-3, -0.5]], i64([0, 1]), [1, 3]) == 0.625

softmax_cross_entropy:
  doc: Cross-entropy of logits, with classes on axis 1, against class indices or dense targets.
  onnx: SoftmaxCrossEntropyLoss
  types: {T: float, I: index}
  inputs:
    scores: T[N, C, D...]
    labels: I[N, D...]
    weights: optional T[C]
  outputs: [loss, log_prob]
  attributes:
    <<: *class_loss
    eps: 0
  require:
    0 <= eps and eps <= 0.5: eps must be from 0 to 0.5, but is {eps}
  cases:
    - when: not is_float(labels)
      formula: |
        log_prob = log_softmax(scores, axis=1)
        loss = nll_loss(_held_log(log_prob, eps), labels, weights, reduction, ignore_index)
    - inputs:
        scores: T[N, C, D...]
        labels: T[N, C, D...]
        weights: optional T[C]
      formula: |
        log_prob = log_softmax(scores, axis=1)
        losses[n, d...] += -labels[n, c, d...] * (weights[c] if given(weights) else 1)
            * _held_log(log_prob[n, c, d...], eps)
        loss = _reduce_loss(losses, N * prod(D), C, reduction)
  samples:
    - T[n, m], i32[n]
    - T[a, n, m], i64[a, m], T[n], ignore_index=1
    - T[n, m], i64[n], reduction="none"
    - T[n, m], T[n, m]
    - T[a, n, m], T[a, n, m], T[n], reduction="element_mean"
  example: softmax_cross_entropy([[1, -2, 3], [4, 0.5, -6]], i64([0, 1])) == 2.8313199
  covers: [OperationsSpan.SoftmaxCrossEntropyLoss, OperationsSpan.SoftmaxCrossEntropyLossGradient]
  library:
    - like: T[512, 512], i64[512]
      open: [N, C]
      results: [loss]
      saves: true

_held_log:
  doc: The log of a probability that is held within eps of 0 and 1. The gradient ignores that.
  inputs: [x]
  attributes: {eps: number}
  formula: y = min(max(x, log(eps)), log(1 - eps)) if eps > 0 else x
  derivatives:
    x: dy

_reduce_loss:
  doc: Sums losses and divides by what the reduction asks for.
  inputs: [losses, samples, classes]
  attributes: {reduction: string}
  body: |
    y = losses if reduction == "none" else reduce_sum(losses, keepdims=0)
    y = y / samples if reduction == "mean" else y / samples / classes if reduction == "element_mean" else y

# ---- ONNX nodes that mean something else than the op of their name, or did in earlier opsets

_onnx_pow:
  doc: The result has the type of the base, and a constant exponent is compiled in.
  onnx: Pow from 1
  inputs: [x, y]
  body: |
    exponent = folded(y) if rank(y) <= rank(x) else y
    z = cast((x if is_float(x) or not is_float(y) else cast(x, to="f64")) ^ exponent, to=type_of(x))
  outputs: [z]

_onnx_cast_like:
  doc: Converts to the type of another tensor.
  onnx: CastLike
  inputs: [input, target_type]
  attributes: {saturate: true, round_mode: up}
  body: y = cast(input, to=type_of(target_type))

_onnx_softmax: &on_a_matrix
  doc: The axes from `axis` on were taken as one.
  onnx: Softmax until 12
  inputs:
    input: T[D...]
  attributes:
    axis: int = 1
  define: {op: '"softmax"'}
  body: y = reshaped(op(flatten(input, axis)), D)

_onnx_log_softmax:
  <<: *on_a_matrix
  onnx: LogSoftmax until 12
  define: {op: '"log_softmax"'}

_onnx_hardmax:
  <<: *on_a_matrix
  onnx: Hardmax until 12
  define: {op: '"hardmax"'}

_onnx_layer_norm:
  doc: Its statistics have the type that stash_type names, whatever the type of x.
  onnx: LayerNormalization from 17
  inputs: [x, scale, optional b]
  outputs: [y, mean, inv_std_dev]
  attributes: {axis: -1, epsilon: 1e-5, stash_type: f32}
  body: |
    y, mean, inv_std_dev = layer_norm(x, scale, b, axis, epsilon)
    mean = cast(mean, to=stash_type)
    inv_std_dev = cast(inv_std_dev, to=stash_type)

_onnx_nll_loss:
  doc: It ignores no label unless ignore_index is given.
  onnx: NegativeLogLikelihoodLoss from 12
  inputs: [input, target, optional weight]
  attributes: &onnx_class_loss
    reduction: {one_of: [mean, sum, none]}
    ignore_index: int = none
  body: |
    if given(ignore_index):
      y = nll_loss(input, target, weight, reduction, ignore_index)
    else:
      y = nll_loss(input, max(target, -1), weight, reduction)  # a negative label stays out of range

_onnx_softmax_cross_entropy:
  doc: It ignores no label unless ignore_index is given.
  onnx: SoftmaxCrossEntropyLoss from 12
  inputs: [scores, labels, optional weights]
  outputs: [loss, log_prob]
  attributes: *onnx_class_loss
  body: |
    if given(ignore_index):
      loss, log_prob = softmax_cross_entropy(scores, labels, weights, reduction, ignore_index)
    else:
      loss, log_prob = softmax_cross_entropy(scores, max(labels, -1), weights, reduction)

_onnx_early_selu:
  doc: Its defaults had fewer digits.
  onnx: Selu until 5
  inputs: [x]
  attributes: {alpha: 1.6732, gamma: 1.0507}
  body: y = selu(x, alpha, gamma)

_onnx_early_batch_norm:
  doc: It trains unless is_test is set.
  onnx: BatchNormalization until 6
  inputs: [x, scale, b, mean, var]
  attributes: {epsilon: 1e-5, momentum: 0.9, spatial: true, is_test: false}
  require: &only_spatial
    spatial: spatial=0 is not supported
  body: y = batch_norm(x, scale, b, mean, var, epsilon, training_mode=not is_test)

_onnx_early_dropout:
  doc: It trains unless is_test is set, and its mask has the type of the data.
  onnx: Dropout until 6
  inputs: [data]
  outputs: [y, mask]
  attributes: {ratio: 0.5, is_test: false}
  body: |
    y, mask = dropout(data, ratio, not is_test)
    mask = cast(mask, to=type_of(data))

_onnx_batch_norm:
  doc: It had no training_mode, and with one output it evaluated.
  onnx: BatchNormalization until 13
  inputs: [x, scale, b, mean, var]
  attributes: {epsilon: 1e-5, momentum: 0.9, spatial: true}
  require: *only_spatial
  body: y = batch_norm(x, scale, b, mean, var, epsilon, training_mode=0)

_onnx_group_norm:
  doc: The scale and the bias were for each group.
  onnx: GroupNormalization until 20
  inputs:
    x: T[N, C, I...]
    scale: T[G]
    bias: T[G]
  attributes: {num_groups: int, epsilon: 1e-5}
  require:
    G == num_groups and G >= 1: the scale needs one value for each group
  body: |
    each = range(0, C) // (C // G)
    y = group_norm(x, gather(scale, each), gather(bias, each), num_groups, epsilon)

_onnx_dropout:
  doc: It only evaluated, and its mask had the type of the data.
  onnx: Dropout until 9
  inputs: [data]
  outputs: [y, mask]
  attributes: {ratio: 0.5}
  body: |
    y = data
    mask = full(shape_of(data), 1, type_of(data))

_onnx_pad:
  doc: The constant was called value.
  onnx: Pad until 10
  inputs: [data]
  attributes: {pads: ints, value: 0, mode: constant}
  body: y = pad(data, pads, value, mode=mode)

_onnx_split:
  doc: Without lengths, the parts were as many as the outputs.
  onnx: Split until 17
  inputs: [input]
  attributes:
    split: ints = none
    axis: int = 0
  body: y = [split(input, split, axis, none if given(split) else results_wanted())...]

_onnx_resize:
  doc: It measured from the corner. The nearest pixel was the one before in growing, and the one after in shrinking.
  onnx: Resize until 10
  inputs: [x]
  attributes: {scales: numbers, mode: nearest}
  body: |
    y = x
    for i in 0..len(scales) - 1:
      y = resize(y, [scales[i]], axes=[i], mode=mode, coordinate_transformation_mode="asymmetric",
          nearest_mode="floor" if scales[i] >= 1 else "ceil")

_onnx_roi_align:
  doc: Boxes were not shifted by half a pixel.
  onnx: RoiAlign until 15
  inputs: [x, rois, batch_indices]
  attributes: {mode: avg, output_height: 1, output_width: 1, sampling_ratio: 0, spatial_scale: 1}
  body: |
    y = roi_align(x, rois, batch_indices, mode, output_height, output_width, sampling_ratio, spatial_scale,
        "output_half_pixel")

_onnx_full:
  doc: The value is a tensor of one element, whose type the result has.
  onnx: ConstantOfShape(shape) from 9
  inputs:
    value: optional T[D...]
  attributes: {shape: ints}
  body: y = expand(reshaped(value, []), shape) if given(value) else full(shape)

_onnx_range:
  doc: The result has the type of the limits.
  onnx: Range from 11
  types: number
  inputs:
    start: T[A...]
    limit: T[B...]
    delta: T[C...]
  body: y = range(start, limit, delta, T)

_onnx_one_hot:
  doc: The result has the type of the values, and the depth may be a float.
  onnx: OneHot from 9
  inputs:
    indices: I[J...]
    depth: D[S...]
    values: T[2]
  attributes:
    axis: int = -1
  body: y = values[1] if one_hot(indices, cast(depth, to="i64"), axis=axis, dtype="bool") else values[0]

_onnx_compress:
  doc: The result is no longer than what is kept, so the condition must be known.
  onnx: Compress from 9
  inputs: [input, condition]
  attributes:
    axis: int = none
  body: |
    kept, length = compress(input, condition, axis)
    y = slice(kept, [0], length, [axis if given(axis) else 0])

# ---- Optimizers. `step` counts the updates from 1, and `state` starts as zeros.

sgd:
  doc: Stochastic gradient descent, with PyTorch's arithmetic.
  inputs: [param, grad, step]
  state: [momentum_buffer]
  attributes: {lr: 1e-3, momentum: 0, weight_decay: 0, nesterov: false, dampening: 0}
  require:
    all(0 <= [momentum, weight_decay] and [momentum, weight_decay] < inf):
      momentum and weight_decay must be finite, and cannot be negative
    -inf < dampening and dampening < inf: dampening must be finite
    not nesterov or momentum > 0 and dampening == 0: nesterov needs momentum, and no dampening
  body: |
    direction = grad + weight_decay * param if weight_decay != 0 else grad
    if momentum != 0:
      share = 1 - dampening * cast(step > 1, to=type_of(param)) if dampening != 0 else 1
      momentum_buffer = momentum * momentum_buffer + share * direction
      direction = direction + momentum * momentum_buffer if nesterov else momentum_buffer
    y = param - cast(lr, to=type_of(param)) * direction
  library:
    - momentum=0.9, weight_decay=0.01

adam: &adam
  doc: Adam, with PyTorch's arithmetic. Weight decay is added to the gradient.
  inputs: [param, grad, step]
  state: [exp_avg, exp_avg_sq, max_exp_avg_sq]
  attributes: &adam_attributes
    lr: 1e-3
    betas: [0.9, 0.999]
    eps: 1e-8
    weight_decay: 0
    amsgrad: false
  define: {decoupled: "false"}
  require:
    len(betas) == 2 and all(betas >= 0 and betas < 1): betas needs two numbers from 0 up to 1, but is {betas}
    all(0 <= [eps, weight_decay] and [eps, weight_decay] < inf):
      eps and weight_decay must be finite, and cannot be negative
  body: |
    real = type_of(param)
    slope = grad + weight_decay * param if weight_decay != 0 and not decoupled else grad
    start = param * cast(1 - lr * weight_decay, to=real) if weight_decay != 0 and decoupled else param
    exp_avg = exp_avg + (1 - betas[0]) * (slope - exp_avg)
    exp_avg_sq = betas[1] * exp_avg_sq + (1 - betas[1]) * (slope * slope)
    if amsgrad:
      max_exp_avg_sq = max(max_exp_avg_sq, exp_avg_sq)
    rate = cast(lr / (1 - betas[0] ^ cast(step, to="f64")), to=real)
    scale = cast(1 / sqrt(1 - betas[1] ^ cast(step, to="f64")), to=real)
    y = start - rate * exp_avg / (sqrt(max_exp_avg_sq if amsgrad else exp_avg_sq) * scale + eps)

adamw:
  <<: *adam
  doc: Adam with decoupled weight decay, with PyTorch's arithmetic.
  attributes:
    <<: *adam_attributes
    weight_decay: 0.01
  define: {decoupled: "true"}
