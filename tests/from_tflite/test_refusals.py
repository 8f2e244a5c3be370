"""What cannot be converted is refused by name, with advice that works. So is a damaged file."""

import re
import shlex

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from onnx_rnn import RefusedError
from onnx_rnn.commands.shared import formats
from onnx_rnn.core import limits
from onnx_rnn.from_tflite.original import process
from tests.helpers.conversion import convert
from tests.helpers.tflite import TANH, Builder, fused_lstm

slow = pytest.mark.slow


def refusal(path, **keywords):
    with pytest.raises(RefusedError) as caught:
        convert(path, path.parent, **keywords)
    assert not list(path.parent.glob("*.onnx"))
    return str(caught.value)


def test_without_litert_it_names_the_package(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "find_spec", lambda name: None if name == "ai_edge_litert" else name)
    assert "pip install ai-edge-litert" in refusal(fused_lstm(tmp_path))


@slow
@pytest.mark.parametrize(
    ("kind", "words"), [("MyFilter", "custom op MyFilter"), ("FlexErf", "Flex op FlexErf"), ("UNIQUE", "op UNIQUE")]
)
def test_a_foreign_op_is_named_and_both_cuts_work(tmp_path, kind, words):
    builder = Builder(1, 6, 5)
    first = builder.lstm(0, 4, name="first;joined")
    (odd,) = builder.op(kind, [first], [builder.tensor([1, 6, 4], "odd:0")])
    path = builder.save(tmp_path, builder.lstm(odd, 3))
    message = refusal(path)
    assert words in message
    cuts = re.findall(r"--(inputs|outputs) (\S+)", message)
    assert cuts == [("inputs", "odd"), ("outputs", "first")]
    for flag, names in cuts:
        assert convert(path, tmp_path, **{flag: shlex.split(names)}).recurrent_ops == ["LSTM"]


def test_a_fully_integer_model(tmp_path):
    builder, scaling = Builder(1, 5), schema.QuantizationParametersT(scale=[1 / 128], zeroPoint=[0])
    x, y = (builder.tensor([1, 5], dtype="int8", quantization=scaling) for _ in range(2))
    builder.op("QUANTIZE", [0], [x])
    builder.op("TANH", [x], [y])
    assert "fully integer model: its op TANH computes in int8" in refusal(builder.save(tmp_path, y))


@slow
def test_a_fused_tanh_that_litert_would_ignore(tmp_path):
    builder = Builder(1, 5)
    y = builder.op("ADD", [0, 0], [builder.tensor([1, 5])], "AddOptions", fusedActivationFunction=TANH)
    assert "fused activation" in refusal(builder.save(tmp_path, *y))


def scaled_by_variable(builder):
    handle = builder.op("VAR_HANDLE", [], [builder.tensor([], dtype="resource")], "VarHandleOptions", sharedName="w")
    read = builder.op("READ_VARIABLE", handle, [builder.tensor([1, 5])])
    return handle + builder.op("MUL", [0, *read], [builder.tensor([1, 5])], "MulOptions")


@slow
def test_variables_that_nothing_fills(tmp_path):
    _, y = scaled_by_variable(builder := Builder(1, 5))
    assert "holds no weights for its variable 'w'" in refusal(builder.save(tmp_path, y))


@slow
def test_a_branch_that_only_assigns_a_variable_is_not_overlooked(tmp_path):
    handle, y = scaled_by_variable(builder := Builder(1, 5))
    builder.op("ASSIGN_VARIABLE", [handle, y], [])
    builder.op("IF", [builder.constant(np.array(True)), 0], [], "IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=1)
    branch = builder.subgraph()
    branch.inputs = [builder.tensor([1, 5])]
    builder.op("ASSIGN_VARIABLE", scaled_by_variable(builder), [])
    assert "IF uses a variable" in refusal(builder.save(tmp_path, y))


@slow
@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"set": {"x": 1}}, "--set does not apply"),
        ({"signature": "other"}, "has no signatures"),
        ({"outputs": ["why"]}, "does not have"),
        ({"shape": {"x": [2, 7, 6]}}, "--shape"),
    ],
)
def test_options_that_do_not_fit(tmp_path, keywords, words):
    assert words in refusal(fused_lstm(tmp_path), **keywords)


@pytest.mark.parametrize("share", [0.02, pytest.param(0.5, marks=slow), pytest.param(0.98, marks=slow)])
def test_a_file_that_was_cut_short(tmp_path, share):
    content = (path := fused_lstm(tmp_path)).read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    assert "damaged or cut short" in refusal(path)


def test_an_oversized_file(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PROTO_BYTES", 1000)
    assert "larger than the limit" in refusal(fused_lstm(tmp_path))


@slow
@pytest.mark.parametrize(
    ("tensor", "shape", "words"),
    [(1, [4, 6], "damaged"), (0, [2, 1 << 30, 5], "exceeds the limit"), (0, [2, 7, 6], "If the file is not damaged")],
)
def test_sizes_that_do_not_fit(tmp_path, tensor, shape, words):
    builder = Builder(2, 7, 5)
    y = builder.lstm(0, 4)
    builder.graph.tensors[tensor].shape = shape
    assert words in refusal(builder.save(tmp_path, y))


@slow
@pytest.mark.parametrize(("calls_itself", "words"), [(False, "gives no answer in 4 s"), (True, "damaged")])
def test_a_loop_that_never_ends(tmp_path, monkeypatch, calls_itself, words):
    monkeypatch.setattr(process, "SECONDS", 4)
    builder = Builder(1, 5)

    def loop():
        return builder.op(
            "WHILE", [0], [builder.tensor([1, 5])], "WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2
        )

    y = loop()
    condition = builder.subgraph()
    condition.inputs, truth = [builder.tensor([1, 5])], builder.constant(np.array(False))
    condition.outputs = builder.op("LOGICAL_NOT", [truth], [builder.tensor([], dtype="bool")])
    body = builder.subgraph()
    body.inputs = [builder.tensor([1, 5])]
    body.outputs = loop() if calls_itself else builder.op("TANH", [0], [builder.tensor([1, 5])])
    assert words in refusal(builder.save(tmp_path, *y))
