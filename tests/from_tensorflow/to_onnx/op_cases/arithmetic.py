"""Ops that work on each element by itself."""

import numpy as np

from .case import FLOATS, INF, INTEGERS, NAN, TYPES, drawn, edges, extreme, finite, op, pairs, sequences, types_of

UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv LeakyRelu Log Log1p Neg
    Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh
"""
BINARY = "Add AddV2 Atan2 Maximum Minimum Mul MulNoNan DivNoNan SquaredDifference Sub"
COMPARISONS = "Equal Greater GreaterEqual Less LessEqual NotEqual"
DIVISIONS = "Div FloorDiv FloorMod Mod RealDiv TruncateDiv"


def with_nan(dtype):
    return np.append(edges(dtype), np.array(NAN, dtype)) if dtype in FLOATS else edges(dtype)


def functions():
    for name in UNARY.split():
        for dtype in types_of(name, FLOATS if name in ("Inv", "Reciprocal") else TYPES):
            x = edges(dtype)
            x = finite(dtype) if name == "Erf" else x  # for float64, TensorFlow's erf(inf) is NaN
            yield op(name, x[np.abs(x) < 1e4] if name in ("Sin", "Cos", "Tan") else x)
    for name in ("IsFinite", "IsInf", "IsNan"):
        yield from (op(name, with_nan(dtype)) for dtype in FLOATS)
    yield from (op("LeakyRelu", finite("float32"), alpha=alpha) for alpha in (0.0, -0.5, 3.0))
    yield op("LogicalNot", edges("bool"))


def operators():
    for name in BINARY.split():
        for dtype in types_of(name):
            yield op(name, *pairs(edges(dtype), finite(dtype) if name == "Atan2" else edges(dtype)))
    for name in COMPARISONS.split():
        yield from (op(name, *pairs(with_nan(dtype), with_nan(dtype))) for dtype in types_of(name))
    for name in ("Equal", "NotEqual"):
        yield op(name, edges("int64"), y=np.int64(2**53), incompatible_shape_error=False)
    for name in ("Maximum", "Minimum", "Greater", "LessEqual"):  # runtimes have other code for a single value
        yield op(name, edges("int64"), y=np.int64(2**31 + 1))
        yield op(name, extreme(40, dtype="int64"), extreme(40, dtype="int64", seed=1))
    yield from (op(name, *pairs(edges("bool"), edges("bool"))) for name in ("LogicalAnd", "LogicalOr"))
    for dtype in types_of("AddN"):
        yield op("AddN", *(extreme(3, 4, dtype=dtype, seed=seed) for seed in range(2 if dtype in FLOATS else 3)))
    for name in ("LeftShift", "RightShift"):
        for dtype in INTEGERS:
            bits = np.iinfo(dtype).bits
            yield op(name, *pairs(edges(dtype), np.array([0, 1, 5, bits - 2, bits - 1, bits, 100, -1]).astype(dtype)))


def divisions():
    for name in DIVISIONS.split():
        for dtype in types_of(name):
            x = edges(dtype)
            x = x[np.abs(x) != np.array(1e-20, dtype)] if dtype in FLOATS else x  # TensorFlow rounds 1e-40 to 0
            yield op(name, *pairs(x, x if dtype in FLOATS else x[x != 0]))
    for dtype in types_of("Pow"):
        if dtype in FLOATS:
            yield op("Pow", *pairs(edges(dtype), edges(dtype)))
        else:
            yield op("Pow", *pairs(np.arange(-7, 8).astype(dtype), np.array([0, 1, 2, 3, 11], dtype)))
    yield op("Pow", *pairs(np.arange(-7, 8), np.array([0, 21, 22])))
    yield op("Pow", *pairs(np.arange(-1, 2), np.array([63, 64, 65, 2**40 + 1])))
    yield from (op("Pow", finite("float32"), y=power) for power in (2.0, 3.0, 0.5, -1.0))
    yield from (op("Pow", np.array([3, -7, 1001, 3000000001]), y=np.int64(power)) for power in (2, 5))


def choices():
    for dtype in types_of("ClipByValue"):
        x = edges(dtype)
        yield op("ClipByValue", x, *np.sort(x)[[len(x) // 4, -3]])
    x, low = drawn(3, 4), drawn(3, 4, seed=1)
    yield op("ClipByValue", x, low, low + 1)
    yield op("ClipByValue", x, low, clip_value_max=5.0)
    yield op("ClipByValue", x, clip_value_min=0.5, clip_value_max=-0.5)
    yield op("ClipByValue", edges("float32"), clip_value_min=0.0, clip_value_max=INF)
    for name in ("Select", "SelectV2"):
        for dtype in types_of(name):
            yield op(name, drawn(4, 5, dtype="bool"), extreme(4, 5, dtype=dtype), extreme(4, 5, dtype=dtype, seed=1))
        yield op(name, drawn(4, dtype="bool"), extreme(4, 4), np.full((4, 4), NAN, "float32"))
        yield op(name, [np.True_, np.False_], extreme(4, 3), drawn(4, 3))
    yield op("Select", [drawn(len(x), dtype="bool") for x in sequences(3)], sequences(3), sequences(3, seed=1))
    yield op("SelectV2", sequences(1, dtype="bool"), sequences(3), e=-INF)


def casts():
    for source in TYPES:
        for target in TYPES:
            x = edges(source)
            if source in FLOATS and target in INTEGERS:  # the result is undefined for a value that does not fit
                x = x[(x >= np.iinfo(target).min) & (x <= np.iinfo(target).max)]
            if source != target and {source, target} & {"float32", "int64", "bool"}:
                yield op("Cast", x, DstT=target)
    yield op("Cast", drawn(9, dtype="float64"), DstT="float32", Truncate=True)
    x = np.linspace(-8, 8, 203, dtype="float32")
    for name in ("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars"):
        yield from (op(name, x, min=low, max=high) for low, high in ((-6.0, 6.0), (-0.1, 1.3), (0.0, 3.0)))
        for settings in ({"num_bits": 4}, {"narrow_range": True}, {"min": 0.5}, {"max": -0.5}):
            yield op(name, x, **{"min": -1.0, "max": 2.0} | settings).refused("cannot be converted")
    yield op("FakeQuantWithMinMaxVars", x, np.float32(-1), np.float32(2.2)).refused("requires const")


def cases():
    return [*functions(), *operators(), *divisions(), *choices(), *casts()]
