"""The gate explains drift that comes from cuDNN's zeros at masked steps."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from onnx_rnn import verify
from onnx_rnn.gate.judgement.masking import differs_at_masked_steps
from tests.helpers.commands import said
from tests.helpers.onnx_files import edit_model
from tests.helpers.samples import converted_sample, edit_reference


def test_zeros_at_masked_steps_are_drift_with_an_explanation(tmp_path):
    def as_cudnn(probe):
        real = probe.inputs["x"].any(axis=2, keepdims=True)
        return replace(probe, outputs={"lstm": probe.outputs["lstm"] * real})

    model = converted_sample("masked", tmp_path)
    edit_reference(model, as_cudnn, evidence="gpu-original")
    report = verify(model)
    assert report.status == "drift" and "cuDNN gives zeros there" in report.failure
    y = np.random.default_rng(0).normal(size=(2, 3, 4))
    assert not differs_at_masked_steps(y, y * [[1], [1], [0]])  # zeros, but against no repeat


def test_a_difference_at_masked_steps_is_recognised_through_later_layers(tmp_path):
    def pooled(model):
        model.graph.node.append(helper.make_node("ReduceMean", ["lstm"], ["mean"], axes=[1], keepdims=0))
        model.graph.output[0].CopyFrom(helper.make_tensor_value_info("mean", onnx.TensorProto.FLOAT, None))

    model = converted_sample("masked", tmp_path)
    edit_model(model, pooled)
    edit_reference(
        model,
        lambda p: replace(p, outputs={"mean": (p.outputs["lstm"] * p.inputs["x"].any(2, keepdims=True)).mean(1)}),
        evidence="gpu-original",
    )
    assert "Only probes with padding drift" in said(verify(model))
