"""Products, convolutions, pooling, normalisation, resizing and signals."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from .case import FLOATS, Case, drawn, extreme, formula, ints, is_wide, op, sequences, types_of

RESIDUES = (5, 6, 7, 8, 9, 1, 2)
"""Lengths with each remainder for strides up to 5, and lengths under a window."""


def products():
    for dtype in types_of("MatMul"):
        make = drawn if dtype in FLOATS else extreme
        yield op("MatMul", make(3, 4, dtype=dtype), make(4, 2, dtype=dtype))
    for a, b in ((True, False), (False, True), (True, True)):
        yield op("MatMul", drawn(4, 4), drawn(4, 4, seed=1), transpose_a=a, transpose_b=b)
        yield op("BatchMatMul", drawn(2, 4, 4), drawn(2, 4, 4, seed=1), adj_x=a, adj_y=b)
        yield op("BatchMatMulV2", drawn(2, 1, 4, 4), drawn(3, 4, 4), adj_x=a, adj_y=b)
        yield op("BatchMatMulV3", drawn(2, 4, 4), y=drawn(4, 4), adj_x=a, adj_y=b, Tout="float32")
    yield op("MatMul", [drawn(3, 2), drawn(3, 0)], [drawn(2, 4), drawn(0, 4)])
    yield op("BatchMatMulV2", sequences(3, steps=(4, 0)), sequences(3, steps=(4, 0)), adj_x=True)
    yield op("BatchMatMulV3", *[extreme(2, 3, 3, dtype="int8")] * 2, Tout="int32")
    for equation, *shapes in (
        ("btf,fg->btg", (2, 3, 4), (4, 5)),
        ("aecd,abcd->acbe", (2, 3, 4, 5), (2, 6, 4, 5)),
        ("...f,gf->...g", (2, 3, 4), (5, 4)),
        ("...ij,...jk->...ik", (2, 1, 3, 4), (5, 4, 2)),
        ("bt,bu->tu", (2, 3), (2, 4)),
        ("ab,cd->ad", (2, 3), (4, 5)),
        ("i,i->", (4,), (4,)),
        ("bii->bi", (2, 3, 3)),
        ("btf->fb", (2, 3, 4)),
    ):
        yield op("Einsum", *(drawn(*shape) for shape in shapes), equation=equation)
    yield op("Einsum", sequences(3), sequences(3, steps=(2, 4, 1)), equation="btf,buf->btu")
    for dtype in ("float64", "int32", "int64"):
        yield op("Einsum", drawn(2, 3, dtype=dtype), drawn(3, 4, dtype=dtype), equation="ab,bc->ca")
    for name in ("BiasAdd", "BiasAddV1"):
        yield from (op(name, drawn(2, 3, dtype=dtype), drawn(3, dtype=dtype)) for dtype in types_of(name))
    for shape in ((2, 3, 3), (2, 3, 3, 3), (2, 3, 3, 3, 3)):
        yield op("BiasAdd", drawn(*shape), bias=drawn(3), data_format="NCHW")


def channels_first(case, position=0):
    """The same case with the channels on axis 1. TensorFlow need not run that on a CPU, so the oracle moves them."""

    def moved(items):
        return [items[0], items[-1], *items[1:-1]]

    inputs, settings = list(case.inputs), dict(case.settings)
    inputs[position] = [np.moveaxis(case.feed(run)[position], -1, 1) for run in range(case.runs)]
    settings |= {
        name: moved(settings[name]) for name in ("strides", "dilations", "ksize", "input_sizes") if name in settings
    }
    settings["data_format"] = "NCHW" if inputs[position][0].ndim == 4 else "NCDHW"

    def oracle(*arrays):
        arrays = [np.moveaxis(array, 1, -1) if at == position else array for at, array in enumerate(arrays)]
        return np.moveaxis(case.function(*arrays), -1, 1)

    return replace(op(case.name, *inputs, **settings), oracle=oracle)


def convolutions():
    for name, kernel in (("Conv2D", drawn(2, 3, 2, 4)), ("DepthwiseConv2dNative", drawn(2, 3, 2, 2))):
        for stride in (1, 2, 3, 5):
            settings = {"filter": kernel, "strides": [1, stride, stride, 1]}
            yield op(name, sequences(7, 2, steps=RESIDUES), padding="SAME", **settings)
            yield op(name, drawn(2, 9, 10, 2), padding="SAME", **settings)
        yield channels_first(op(name, sequences(7, 2, steps=RESIDUES), padding="SAME", **settings))
        yield op(name, sequences(7, 2, steps=(2, 8)), padding="VALID", **settings)
        yield op(name, sequences(7, 2), padding="EXPLICIT", explicit_paddings=[0, 0, 2, 0, 1, 3, 0, 0], **settings)
        yield op(name, drawn(2, 5, 6, 2, dtype="float64"), kernel.astype("float64"), strides=[1] * 4, padding="SAME")
        for x in (sequences(7, 2), drawn(2, 6, 7, 2)):
            dilated = op(name, x, filter=kernel, strides=[1] * 4, padding="SAME", dilations=[1, 3, 2, 1])
            if name != "Conv2D":  # on a CPU the op itself ignores its dilations
                dilated.oracle = lambda x, kernel=kernel: tf.nn.depthwise_conv2d(
                    x, kernel, [1] * 4, "SAME", dilations=[3, 2]
                )
            yield dilated
    yield op("Conv2D", sequences(5, 4), filter=drawn(2, 2, 2, 6), strides=[1] * 4, padding="SAME")
    yield op("Conv2D", sequences(5, 2), filter=drawn(1, 1, 2, 3), strides=[1, 3, 2, 1], padding="SAME")
    yield op(
        "Conv2D", drawn(1, 4, 4, 2, dtype="int32"), drawn(2, 2, 2, 3, dtype="int32"), strides=[1] * 4, padding="SAME"
    ).refused("as floats")
    x, kernel = sequences(4, 5, 2, steps=RESIDUES), drawn(2, 3, 1, 2, 3)
    yield from (op("Conv3D", x, filter=kernel, strides=[1, s, 2, s, 1], padding="SAME") for s in (1, 4))
    yield channels_first(op("Conv3D", x[:3], filter=kernel, strides=[1, 2, 1, 1, 1], padding="VALID"))
    yield op("Conv3D", x, filter=kernel, strides=[1] * 5, padding="SAME", dilations=[1, 2, 1, 1, 1])


def transposed_convolutions():
    for name, rest, kernel in (("Conv2DBackpropInput", (5,), (3, 2)), ("Conv3DBackpropInputV2", (4, 3), (3, 2, 1))):
        forward, kernel = tf.nn.convolution, drawn(*kernel, 2, 3)
        for stride in (1, 2, 4) if len(rest) == 1 else (4,):
            for mode in ("SAME", "VALID"):
                settings = {"filter": kernel, "strides": [1, *[stride] * (1 + len(rest)), 1], "padding": mode}
                before = sequences(*rest, 2, steps=(8, 5, 6, 7))
                after = [forward(x, kernel, stride, mode).numpy() for x in before]
                yield op(name, after[0], input_sizes=before[0].shape, **settings)
                yield sized_by_batch(name, before[0].shape[1:], [after[0], after[0][:1]], settings)
                yield sized_by_input(name, before, after, settings)
        yield channels_first(op(name, after[0], input_sizes=before[0].shape, **settings))
        settings = {"filter": kernel, "strides": [1] * kernel.ndim, "dilations": [1, 2, *[1] * (kernel.ndim - 2)]}
        yield op(name, drawn(2, 6, *rest, 3), input_sizes=[2, 6, *rest, 2], padding="SAME", **settings)
    settings = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 0, 0, 1, 0, 0], "strides": [1, 2, 1, 1]}
    yield op("Conv2DBackpropInput", drawn(2, 3, 5, 3), input_sizes=[2, 6, 5, 2], filter=drawn(3, 2, 2, 3), **settings)


def sized_by_batch(name, rest, after, settings):
    def function(x):
        return getattr(tf.raw_ops, name)(input_sizes=tf.stack([tf.shape(x)[0], *rest]), out_backprop=x, **settings)

    return Case(name, function, (after,), settings)


def sized_by_input(name, before, after, settings):
    def function(like, x):
        return getattr(tf.raw_ops, name)(input_sizes=tf.shape(like), out_backprop=x, **settings)

    return Case(name, function, (before, after), settings)


def pooling():
    below_zero = [x - 3 for x in sequences(7, 2, steps=RESIDUES)]
    for name in ("AvgPool", "MaxPool", "MaxPoolV2"):
        for size, stride in ((3, 1), (3, 2), (2, 2), (4, 5), (2, 5), (1, 3)):
            window = {"ksize": [1, size, 2, 1], "strides": [1, stride, stride, 1]}
            yield op(name, below_zero, padding="SAME", **window)
            yield op(name, below_zero[4], padding="SAME", **window)
        yield channels_first(op(name, below_zero, padding="SAME", ksize=[1, 3, 2, 1], strides=[1, 5, 1, 1]))
        yield op(name, below_zero[:5], padding="VALID", ksize=[1, 3, 2, 1], strides=[1, 2, 3, 1])
        for dtype in types_of(name, ("float64", "int32", "int64", "uint8")):
            x = (drawn if dtype in FLOATS else extreme)(2, 5, 4, 2, dtype=dtype)
            yield op(name, x, padding="SAME", ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1]).refused("as floats", is_wide(x))
    amounts = [0, 0, 2, 0, 1, 1, 0, 0]
    yield op("MaxPool", below_zero, ksize=[1, 3, 2, 1], strides=[1] * 4, padding="EXPLICIT", explicit_paddings=amounts)
    yield op("MaxPool", sequences(3, 4), ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID").refused(
        "across channels"
    )
    volumes = [x - 3 for x in sequences(4, 5, 2, steps=RESIDUES)]
    for name in ("AvgPool3D", "MaxPool3D"):
        yield from (op(name, volumes, ksize=[1, 3, 2, 1, 1], strides=[1, s, 2, s, 1], padding="SAME") for s in (1, 5))
        yield channels_first(op(name, volumes[:3], ksize=[1, 2, 2, 2, 1], strides=[1, 2, 1, 2, 1], padding="VALID"))


def normalisation():
    for name in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"):
        learned = {"scale": drawn(3), "offset": drawn(3, seed=1), "mean": drawn(3, seed=2), "variance": drawn(3) ** 2}
        for settings in (
            {"is_training": False, "epsilon": 0.01},
            {"is_training": False, "data_format": "NCHW"},
            {"is_training": True},
            {"is_training": True, "data_format": "NCHW", "exponential_avg_factor": 0.5},
        ):
            case = op(name, [drawn(2, 3, steps, 3) + 2 for steps in (4, 1)], **learned, **settings)
            yield replace(case, function=lambda x, whole=case.function: whole(x)[0])
    for settings in ({}, {"depth_radius": 1, "bias": 2.0, "alpha": 0.3, "beta": 0.75}):
        yield op("LRN", sequences(2, 7), **settings)


def resizing():
    images = sequences(4, 2, steps=(5, 1, 6))
    for name in ("ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor"):
        for settings in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            yield op(name, images, [ints([10, 7]), ints([3, 1]), ints([4, 3])], **settings).refused(
                "constant size", name == "ResizeBicubic"
            )
            yield op(name, drawn(1, 3, 6, 2), size=[9, 4], **settings)
            yield from (op(name, drawn(1, a, 7, 1), size=[b, a], **settings) for a, b in ((11, 13), (41, 1)))
        for dtype in ("float64", "int32", "uint8"):
            yield op(name, drawn(1, 3, 4, 2, dtype=dtype), size=[6, 8], half_pixel_centers=True)
    yield op("ResizeNearestNeighbor", extreme(1, 3, 4, 2, dtype="int64"), size=[6, 8]).refused("as floats")
    boxes = np.array([[0, 0, 1, 1], [0.1, 0.2, 0.8, 0.7], [0.9, 0.9, 0.2, 0.1], [-0.3, 0.1, 1.2, 1.4]], "float32")
    for method in ("bilinear", "nearest"):
        for size in ([3, 4], [1, 2]):
            settings = {"crop_size": size, "method": method, "extrapolation_value": 7.0}
            yield op(
                "CropAndResize", drawn(2, 5, 6, 2), [boxes, boxes[:1]], [ints([1, 0, 0, 1]), ints([1])], **settings
            ).refused("nearest", method == "nearest")


def parts(z):
    return tf.math.real(z), tf.math.imag(z)


def signals():
    for dtype in FLOATS:
        a, b = sequences(6, dtype=dtype), sequences(6, dtype=dtype, seed=1)
        yield formula("Complex", lambda a, b: parts(tf.complex(a, b[:1])), a, b)
        yield formula("Conj", lambda a, b: parts(tf.math.conj(tf.complex(a, b)) * tf.complex(b, a)), a, b)
        yield formula("ComplexAbs", lambda a, b: tf.abs(tf.complex(a, b) - tf.complex(b, b)), a, b)
        yield formula("Real", lambda a: tf.math.real(tf.cast(a, tf.complex128)), a)
        yield formula("Imag", lambda a, b: tf.math.imag(tf.transpose(tf.complex(a, b))[1:]), a, b)
        yield formula("FFT", lambda a, b: parts(tf.signal.fft(tf.complex(a, b))), a, b)
        yield from (formula("RFFT", lambda a, n=n: parts(tf.signal.rfft(a, [n])), a) for n in (4, 6, 9))
    yield formula("RFFT", lambda a: parts(tf.signal.rfft(a)), drawn(8))
    audio = [drawn(samples, 2) for samples in (40, 12, 11, 23)]
    for squared in (False, True):
        yield op("AudioSpectrogram", audio, window_size=12, stride=5, magnitude_squared=squared)
    power = [x * x for x in sequences(129)] + [np.zeros((1, 2, 129), "float32")]
    yield op("Mfcc", power, sample_rate=16000)
    limits = {"lower_frequency_limit": 100.0, "upper_frequency_limit": 3000.0}
    yield op("Mfcc", power, sample_rate=8000, filterbank_channel_count=12, dct_coefficient_count=5, **limits)


def cases():
    return [
        *products(),
        *convolutions(),
        *transposed_convolutions(),
        *pooling(),
        *normalisation(),
        *resizing(),
        *signals(),
    ]
