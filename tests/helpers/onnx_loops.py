"""ONNX files with loops, as other converters write them and as people write them by hand."""

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from tests.helpers.arrays import weights

SIZES = {"w": (3, 4), "r": (4, 4), "b": (4,), "start": (1, 4), "head": (4, 2)}
STEP = "sum = Add (from_x, from_h) biased = Add (sum, b) next = Tanh (biased)"
"""The rest of a simple cell, given `from_x` and `from_h`."""
_PROLOGUE = """
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    yes = Constant <value = bool {1}> ()
    sizes = Shape (x)
    steps = Gather (sizes, zero)
    rows = Shape <start = 1, end = 2> (x)
    width = Constant <value_ints = [4]> ()
    of_state = Concat <axis = 0> (rows, width)
    zeros = ConstantOfShape (of_state)
"""


def by_tf2onnx(model, path, opset=15):
    specs = [tf.TensorSpec(value.shape, value.dtype, name=value.name) for value in model.inputs]
    function = tf.function(lambda *x: model(list(x) if len(x) > 1 else x[0]), input_signature=specs)
    tf2onnx.convert.from_function(function, specs, opset=opset, output_path=str(path))
    return path


def by_hand(path, nodes, outputs="float[T, B, 4] y", inputs="float[T, B, 3] x"):
    """A model in ONNX's text syntax. Its nodes may use the weights in SIZES, `steps` and a state of `zeros`."""
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = onnx.parser.parse_model(f"{header} by_hand ({inputs}) => ({outputs}) {{ {_PROLOGUE} {nodes} }}")
    for seed, (name, shape) in enumerate(SIZES.items()):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(weights(*shape, seed=seed)), name))
    onnx.save(model, path)
    return path


def loop(count="steps", first="yes", going_on="Identity (going)", step=STEP, start="zeros", index="t"):
    """A Loop of a simple cell over x, which gives `last` and y."""
    return f"""
        last, y = Loop ({count}, {first}, {start}) <body = step (int64 t, bool going, float[?, 4] h)
            => (bool again, float[?, 4] next, float[?, 4] element) {{
            after = Add (t, one) again = {going_on} back = Sub (steps, after) now = Gather (x, {index})
            from_x = MatMul (now, w) from_h = MatMul (h, r) {step} element = Identity (next)
        }}>
    """


def scan(attributes=""):
    return f"""
        last, y = Scan (zeros, x) <num_scan_inputs = 1{attributes}, body = step (float[?, 4] h, float[?, 3] now)
            => (float[?, 4] next, float[?, 4] element) {{
            from_x = MatMul (now, w) from_h = MatMul (h, r) {STEP} element = Identity (next)
        }}>
    """
