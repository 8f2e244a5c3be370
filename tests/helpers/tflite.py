"""Make TFLite files, with the converter or op by op, and run them with LiteRT's plain interpreter as the oracle."""

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.helpers.conversion import convert

TANH, RELU = schema.ActivationFunctionType.TANH, schema.ActivationFunctionType.RELU


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def to_tflite(model, folder, weights="float32", flex=False, saved=False, shape=None, **settings):
    """What the converter makes of a Keras model with random weights, or of a function of one `shape`.

    With `saved` it goes by a SavedModel, which is slower, but keeps a signature and variables.
    """
    if hasattr(model, "layers"):
        for number, variable in enumerate(model.trainable_weights):
            variable.assign(normal(*variable.shape, seed=number) / np.sqrt(max(4, variable.shape[0])))
    if saved:
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
    else:
        function = tf.function(model, autograph=False).get_concrete_function(tf.TensorSpec(shape or model.input_shape))
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    vars(converter).update(settings)
    converter.optimizations = [] if weights == "float32" else [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16] if weights == "float16" else []
    if flex:
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        converter._experimental_lower_tensor_list_ops = False
    (path := folder / "source.tflite").write_bytes(converter.convert())
    return path


def calls_to(path):
    """A function that calls one interpreter, and never resets it."""
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=path.read_bytes(), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()

    def call(*inputs):
        for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    return call


def assert_converts_tflite(path, *inputs, **keywords):
    """Convert, and check that the ONNX file gives what a new interpreter does."""
    converted = convert(path, path.parent, **keywords)
    converted.assert_gives(calls_to(path)(*inputs), *inputs)
    return converted


class Builder:
    """A TFLite model, op by op. Its first tensor is its input."""

    def __init__(self, *shape):
        self.model, self.count = schema.ModelT(), 0
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.main = self.subgraph()
        self.main.inputs = [self.tensor(shape, "x")]

    def subgraph(self):
        """Start another subgraph. What is added goes to `graph`."""
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.model.subgraphs.append(self.graph)
        return self.graph

    def tensor(self, shape, name=None, dtype="float32", **fields):
        tensor = schema.TensorT()
        tensor.shape, tensor.type = list(shape), getattr(schema.TensorType, dtype.upper())
        tensor.name = name or f"t{len(self.graph.tensors)}"
        vars(tensor).update(fields)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, value, **fields):
        self.model.buffers.append(schema.BufferT(np.frombuffer(value.tobytes(), np.uint8)))
        return self.tensor(value.shape, dtype=value.dtype.name, buffer=len(self.model.buffers) - 1, **fields)

    def weights(self, *shape, shift=0.0, scale=0.4):
        self.count += 1
        return self.constant(scale * normal(*shape, seed=self.count) + np.float32(shift))

    def state(self, *shape):
        return self.tensor(shape, isVariable=True)

    def op(self, kind, inputs, outputs, options=None, **settings):
        code, op = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), None if kind.isupper() else kind
        op.opcodeIndex, op.inputs, op.outputs = len(self.model.operatorCodes), inputs, outputs
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            op.builtinOptions = getattr(schema, f"{options}T")(**settings)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(op)
        return list(outputs)

    def lstm_weights(self, size, width, coupled=False, peepholes=False, projection=None, bias=0.0):
        """The 17 inputs of a fused LSTM that follow its sequence. `bias` shifts all four gates."""

        def for_gates(*shape, count=4, **keywords):
            return [-1 if coupled else self.weights(*shape, **keywords)] + [
                self.weights(*shape, **keywords) for _ in range(count - 1)
            ]

        return [
            *for_gates(width, size),
            *for_gates(width, projection or width),
            *(for_gates(width, count=3) if peepholes else [-1] * 3),
            *for_gates(width, shift=bias),
            *([self.weights(projection, width), self.weights(projection)] if projection else [-1, -1]),
        ]

    def lstm(self, x, width, norm=False, name=None, form=None, **settings):
        """Add a UNIDIRECTIONAL_SEQUENCE_LSTM. `form` holds keywords for `lstm_weights`."""
        *leading, size = self.graph.tensors[x].shape
        form, batch = form or {}, leading[settings.get("timeMajor", 0)]
        output = form.get("projection", width)
        inputs = [x, *self.lstm_weights(size, width, **form), self.state(batch, output), self.state(batch, width)]
        inputs += [self.weights(width, shift=1) if norm else -1 for _ in range(4)]
        y, settings = self.tensor([*leading, output], name), {"fusedActivationFunction": TANH} | settings
        return self.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [y], "UnidirectionalSequenceLSTMOptions", **settings)[0]

    def save(self, folder, *outputs):
        self.main.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        (path := folder / "source.tflite").write_bytes(builder.Output())
        return path


def fused_lstm(folder, shape=(2, 7, 5), **keywords):
    """The path of a file with one fused LSTM of 4 units."""
    builder = Builder(*shape)
    return builder.save(folder, builder.lstm(0, 4, name="y", **keywords))
