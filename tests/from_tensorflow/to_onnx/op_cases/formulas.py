"""Groups of ops that tf2onnx or ONNX Runtime replace by something else, or in which one magnifies another's error."""

import numpy as np
import tensorflow as tf

from .case import drawn, edges, extreme, finite, formula, sequences

LOGITS = np.array([[-80, -40, -20, -15], [-10, -3, 0, 0.5], [4, 20, 90, -25]], "float32")
X = sequences(4)
IMAGES = sequences(5, 3, steps=(6, 9))


def small_probabilities():
    yield formula("log of sigmoid", lambda x: tf.math.log(tf.sigmoid(x)), LOGITS)
    yield formula("log of sigmoid with a floor", lambda x: tf.math.log(tf.sigmoid(x) + 1e-12), LOGITS)
    yield formula("log of clipped sigmoid", lambda x: tf.math.log(tf.clip_by_value(tf.sigmoid(x), 1e-7, 1)), LOGITS)
    yield formula("log of moved sigmoid", lambda x: tf.math.log(2 * tf.transpose(tf.sigmoid(x))[:, :2]), LOGITS)
    yield formula("shares of sigmoid", lambda x: tf.sigmoid(x) / tf.reduce_sum(tf.sigmoid(x), 1, True), LOGITS)
    yield formula("root of sigmoid", lambda x: [tf.sqrt(tf.sigmoid(x)), tf.sigmoid(x + 1) ** 0.1], LOGITS)
    yield formula("log_sigmoid", tf.math.log_sigmoid, LOGITS * 3)
    yield formula("log of softplus", lambda x: tf.math.log(tf.nn.softplus(x)), LOGITS)
    yield formula("log of tanh", lambda x: tf.math.log(tf.tanh(tf.exp(x))), LOGITS)
    # In a graph, TensorFlow computes this as log_softmax.
    yield formula("log of softmax", lambda x: tf.math.log(tf.nn.softmax(x)), LOGITS * 3, oracle=tf.nn.log_softmax)
    yield formula("log of softmax with a floor", lambda x: tf.math.log(tf.nn.softmax(x) + 1e-30), LOGITS * 3)
    yield formula("log of softmax of columns", lambda x: tf.math.log(tf.nn.softmax(x, 0)), LOGITS / 2)
    yield formula("logsumexp", lambda x: tf.reduce_logsumexp(x, 1), LOGITS * 3)


def activations():
    for slope in (0.2, 3.0, -2.0):
        yield formula(f"maximum of x and {slope} x", lambda x, slope=slope: tf.maximum(slope * x, x), X)
    yield formula("maximum of x and several slopes", lambda x: tf.maximum(x * [0.1, 0.2, 0.3, 0.4], x), X)
    yield formula("threshold", lambda x: x * tf.cast(x > 0.5, tf.float32), X)
    yield formula("threshold of another", lambda x, y: y * tf.cast(x > 0.5, tf.float32), X, sequences(4, seed=1))
    yield formula("threshold of integers", lambda x: x * tf.cast(x > 1, tf.int32), sequences(4, dtype="int32"))
    yield formula("gelu", lambda x: [tf.nn.gelu(x), tf.nn.gelu(x, approximate=True), tf.nn.silu(x)], LOGITS)
    yield formula("maximum of x and its double", lambda x: tf.maximum(-2 * x, x), sequences(4, dtype="int32"))
    yield formula("crossed limits", lambda x: [tf.clip_by_value(x, 0.5, -0.5), tf.minimum(tf.nn.relu(x), -1)], X)
    yield formula("hard sigmoid", lambda x: tf.clip_by_value(0.2 * x + 0.5, 0, 1), edges("float32"))


def casts():
    for types in (
        ("float32", "int32", "float32"),
        ("float32", "bool", "float32"),
        ("float32", "int32", "bool"),
        ("int32", "bool", "int64"),
        ("int32", "uint8", "int32"),
        ("int32", "float32", "int32"),
        ("int64", "float32", "float64"),
        ("int64", "int32", "int64"),
        ("int8", "uint8", "int32"),
        ("int32", "uint32", "int64"),
        ("float64", "float32", "float64"),
    ):
        x = finite(types[0])
        x = x[np.abs(x) < 2**30] if types[0] != "int64" else x
        yield formula(" to ".join(types), lambda x, t=types: tf.cast(tf.cast(x, t[1]), t[2]), x)


def dense():
    w, x = drawn(4, 4), [drawn(4, 4, seed=1)]
    yield formula("scaled product", lambda x: 0.5 * (x @ w) + 3.0 * tf.constant(drawn(4)), x)
    yield formula("product scaled by column", lambda x, c: drawn(4) * (x @ w) + c, x, drawn(4))
    yield formula("product plus more axes", lambda x, c: x @ w + c, x, drawn(2, 4, 4))
    yield formula("product plus more rows", lambda x, c: x @ w + c, drawn(1, 4), drawn(3, 4))
    yield formula("product plus a column", lambda x, c: tf.matmul(x, w, True, True) + c, x, drawn(4, 1))
    yield formula("product of integers", lambda x: x @ x + x, drawn(3, 3, dtype="int32"))
    yield formula("tensordot", lambda x: tf.tensordot(x, w, 1) + drawn(4), sequences(4, steps=(5, 0)))
    yield formula("flatten", lambda x: tf.reshape(x, [tf.shape(x)[0], -1]), IMAGES)
    yield formula("flatten by another size", lambda x: tf.reshape(x, [tf.shape(x)[1], -1]), IMAGES)
    yield formula(
        "flatten by another tensor", lambda x, y: tf.reshape(x, [tf.shape(y)[0], -1]), X, [drawn(4), drawn(2)]
    )
    yield formula("eye", lambda x: tf.eye(tf.shape(x)[1], 4) + x, X)


def normalised(x, axes, scale, offset):
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3)


def statistics():
    for axes in ([2], [1], [1, 2]):
        yield formula(f"normalised along {axes}", lambda x, a=axes: normalised(x, a, drawn(4), drawn(4, seed=1)), X)
    for reduce in (tf.reduce_mean, tf.reduce_max):
        for axes in ([2, 3], [1, 2]):
            yield formula(f"{reduce.__name__} of {axes}", lambda x, r=reduce, a=axes: r(x, a), IMAGES)
        yield formula(
            f"{reduce.__name__} of integers", lambda x, r=reduce: r(x, [2, 3]), drawn(2, 2, 3, 3, dtype="int32")
        )
    yield formula("sort", lambda x: [tf.sort(x), tf.argsort(x, stable=True)], extreme(3, 20, dtype="int64") // 4)
    yield formula("sequence mask", tf.sequence_mask, [np.array([3, 0, 1]), np.array([0, 0])])
    yield formula("boolean mask", lambda x: tf.boolean_mask(x, x[..., 0] > 1), X)
    yield formula("gather backwards", lambda x: tf.gather(x, tf.range(tf.shape(x)[1] - 1, -1, -1), axis=1), X)
    yield formula("last steps", lambda x: [x[:, -3:], x[:, -7:][:, 0], x[:, -9:-8], x[:, tf.shape(x)[1] - 7 :]], X)
    yield formula("repeat", lambda x: tf.repeat(x, 2, 1), X)


def around_convolutions():
    kernel, channel = drawn(2, 2, 3, 3), drawn(3)

    def convolved(x, mode="VALID"):
        return tf.nn.conv2d(x, kernel, 1, mode)

    amounts = [[0, 0], [1, 2], [0, 1], [0, 0]]
    for name, function in {
        "padded": lambda x: convolved(tf.pad(x, amounts)),
        "padded twice": lambda x: convolved(tf.pad(x, amounts), "SAME"),
        "padded explicitly": lambda x: convolved(tf.pad(x, amounts), [[0, 0], [1, 0], [0, 2], [0, 0]]),
        "padded batch": lambda x: convolved(tf.pad(x, [[1, 0], *amounts[1:]])),
        "padded channels": lambda x: convolved(tf.pad(x[..., :2], [*amounts[:3], [1, 0]])),
        "padded with ones": lambda x: convolved(tf.pad(x, amounts, constant_values=1)),
        "padded by mirror": lambda x: convolved(tf.pad(x, amounts, "REFLECT")),
        "padded and pooled": lambda x: tf.nn.max_pool2d(tf.pad(x - 3, amounts), 2, 1, "VALID"),
        "dilated": lambda x: tf.nn.atrous_conv2d(x, kernel, 2, "SAME"),
        "dilated pooling": lambda x: tf.nn.pool(x, [2, 2], "MAX", padding="VALID", dilations=[2, 2]),
        "two biases": lambda x: tf.nn.bias_add(convolved(x), channel) + channel,
        "bias and itself": lambda x: [tf.nn.bias_add(y := convolved(x), channel), y],
        "bias by column": lambda x: convolved(x) + drawn(4, 1),
        "scaled by column": lambda x: convolved(x) * drawn(4, 1),
        "scaled with a bias": lambda x: tf.nn.bias_add(convolved(x), channel) * channel,
        "subtracted from": lambda x: channel - convolved(x),
        "reduced": lambda x: [tf.reduce_sum(convolved(x), -1), tf.reduce_max(convolved(x, "SAME"), [1], True)],
        "argmax": lambda x: tf.argmax(convolved(x), 1),
        "softmax": lambda x: tf.nn.softmax(convolved(x)),
        "split": lambda x: tf.split(convolved(x), 2, 2),
        "sliced": lambda x: convolved(x)[:, 1:, ::-1, 0],
        "tiled": lambda x: tf.tile(convolved(x), [1, 2, 1, 3]),
        "joined": lambda x: tf.concat([convolved(x, "SAME"), x], -2),
        "padded after": lambda x: tf.pad(convolved(x), amounts),
    }.items():
        yield formula(f"convolution, {name}", function, IMAGES)


def cases():
    return [*small_probabilities(), *activations(), *casts(), *dense(), *statistics(), *around_convolutions()]
