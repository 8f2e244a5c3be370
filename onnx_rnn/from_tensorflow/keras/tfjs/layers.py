"""What TensorFlow.js 4.22 reads of each layer's configuration. It ignores every other setting."""

from __future__ import annotations

from onnx_rnn.from_tensorflow.files.keras_config import Config

_SEQUENCE = {"return_sequences": False, "return_state": False, "go_backwards": False, "stateful": False}
_SIMPLE = {"units": None, "activation": "tanh", "use_bias": True, "dropout": 0.0, "recurrent_dropout": 0.0}
_GATED = _SIMPLE | {"recurrent_activation": "hard_sigmoid"}
_GRU = _GATED | {"reset_after": False}
_WINDOW = {"kernel_size": None, "strides": 1, "padding": "valid", "data_format": "channels_last"}
_KERNEL = _WINDOW | {"activation": "linear", "use_bias": True}
_CONVOLUTION = _KERNEL | {"filters": None, "dilation_rate": 1}
_POOL = {"pool_size": 2, "strides": None, "padding": "valid"}
_IMAGES = {"data_format": "channels_last"}
_NORMALIZATION = {"axis": -1, "epsilon": 1e-3, "center": True, "scale": True}

ELEMENTWISE_MERGES = ("Add", "Average", "Maximum", "Minimum", "Multiply")

SETTINGS: dict[str, Config] = {
    "InputLayer": {},
    "SimpleRNNCell": _SIMPLE,
    "LSTMCell": _GATED,
    "GRUCell": _GRU,
    "SimpleRNN": _SIMPLE | _SEQUENCE,
    "LSTM": _GATED | _SEQUENCE,
    "GRU": _GRU | _SEQUENCE,
    "RNN": {"cell": None} | _SEQUENCE,
    "StackedRNNCells": {"cells": None},
    "Bidirectional": {"layer": None, "merge_mode": "concat"},
    "TimeDistributed": {"layer": None},
    "Dense": {"units": None, "activation": "linear", "use_bias": True},
    "Embedding": {"input_dim": None, "output_dim": None, "mask_zero": False},
    "Masking": {"mask_value": 0.0},
    "Activation": {"activation": "linear"},
    "Flatten": _IMAGES,
    "Permute": {"dims": None},
    "RepeatVector": {"n": None},
    "Reshape": {"target_shape": None},
    "Rescaling": {"scale": None, "offset": 0.0},
    **{kind: {"rate": 0.0} for kind in ("Dropout", "SpatialDropout1D", "GaussianDropout", "AlphaDropout")},
    "GaussianNoise": {"stddev": 0.0},
    "BatchNormalization": _NORMALIZATION,
    "LayerNormalization": _NORMALIZATION,
    "ELU": {"alpha": 1.0},
    "LeakyReLU": {"alpha": 0.3},
    "PReLU": {"shared_axes": None},
    "ReLU": {"max_value": None},
    "Softmax": {"axis": 1},
    "ThresholdedReLU": {"theta": 1.0},
    **{kind: {} for kind in ELEMENTWISE_MERGES},
    "Concatenate": {"axis": -1},
    "Dot": {"axes": None, "normalize": False},
    **{f"Conv{rank}D": _CONVOLUTION for rank in (1, 2, 3)},
    "SeparableConv2D": _CONVOLUTION | {"depth_multiplier": 1},
    "DepthwiseConv2D": _KERNEL | {"depth_multiplier": 1},
    **{f"{mode}Pooling1D": _POOL for mode in ("Max", "Average")},
    **{f"{mode}Pooling{rank}D": _POOL | _IMAGES for mode in ("Max", "Average") for rank in (2, 3)},
    **{f"Global{mode}Pooling1D": {} for mode in ("Max", "Average")},
    **{f"Global{mode}Pooling2D": _IMAGES for mode in ("Max", "Average")},
    "ZeroPadding2D": {"padding": 1} | _IMAGES,
    "Cropping2D": {"cropping": None} | _IMAGES,
}
"""Each setting with its default. tests/cases/make/tfjs_layers.js records every one of these layers."""

UNCHECKED = (
    *("ConvLSTM2D", "ConvLSTM2DCell", "Conv2DTranspose", "Conv3DTranspose", "UpSampling2D"),
    *("CategoryEncoding", "CenterCrop", "RandomHeight", "RandomWidth", "Resizing"),
)
"""Layers that TensorFlow.js has, and that are not known to compute what Keras's do."""

ACTIVATIONS = (
    *("elu", "gelu", "hard_sigmoid", "linear", "log_softmax", "mish", "relu", "relu6", "selu", "sigmoid"),
    *("softmax", "softplus", "softsign", "swish", "tanh"),
)

IGNORED: Config = {
    "data_format": "channels_last",
    "dilation_rate": 1,
    "keepdims": False,
    "negative_slope": 0.0,
    "rms_scaling": False,
    "threshold": 0.0,
    "time_major": False,
}
"""Settings by which Keras computes something else, each with the value at which it does not."""

PASS_MASKS_ON = (
    *("Dense", "Activation", "TimeDistributed", "BatchNormalization", "LayerNormalization", "ReLU", "PReLU"),
    *("Dropout", "SpatialDropout1D", "GaussianDropout", "AlphaDropout", "GaussianNoise"),
)
