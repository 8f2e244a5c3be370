"""Which Keras wrote a model, and each way in which that changes what the model computes."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from types import ModuleType

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.from_tensorflow.releases import import_tested


@dataclass(frozen=True)
class KerasVersion:
    text: str
    numbers: tuple[int, int, int]
    is_assumed: bool = False
    on_theano: bool = False
    has_new_defaults: bool = False
    """Whether "2.2.4-tf" is known to stand for TensorFlow 2.0 or 2.1."""
    is_tfjs: bool = False
    """Whether it stands for TensorFlow.js, whose layers are ports of Keras 2.1's. They are run on tf-keras."""

    @classmethod
    def of_tfjs(cls) -> KerasVersion:
        return replace(cls.parse(import_tested("tf-keras").__version__), is_tfjs=True)

    @classmethod
    def parse(cls, text: str, *, is_assumed: bool = False) -> KerasVersion:
        match = re.match(r"([123])(?:\.(\d{1,4}))?(?:\.(\d{1,4}))?(?!\d)", text.strip())
        if not match:
            raise RefusedError(
                f"'{text}' is not a version of Keras 1, 2 or 3. Give --keras-version as 2.2.4, 2.2.4-tf or 3.10.0."
            )
        major, minor, patch = (int(part or 0) for part in match.groups())
        return cls(text.strip(), (major, minor, patch), is_assumed)

    @property
    def title(self) -> str:
        return "TensorFlow.js" if self.is_tfjs else f"Keras {self.text}"

    @property
    def generation(self) -> int:
        return self.numbers[0]

    @property
    def framework(self) -> ModuleType:
        """The installed package that runs such a model: `keras` for Keras 3, and `tf_keras` for Keras 1 and 2."""
        import_tested("tensorflow")
        if self.generation < 3:
            return import_tested("tf-keras")
        keras = import_tested("keras")
        if keras.backend.backend() != "tensorflow":
            raise RefusedError("Keras is not on its TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
        return keras

    @property
    def is_standalone(self) -> bool:
        """The multi-backend package, as opposed to tf.keras. It ended with 2.3.1."""
        return self.numbers < (2, 4, 0) and "tf" not in self.text

    @property
    def builds_graphs(self) -> bool:
        """Each layer ran once, when the script called it, and left its ops in a graph."""
        return self.predates_tensorflow_2_2 and not self.has_new_defaults

    @property
    def has_hard_gates(self) -> bool:
        """The gates of an LSTM or a GRU are `hard_sigmoid` by default."""
        return self.builds_graphs and self.numbers < (2, 3, 0)

    @property
    def masked_output_is_state(self) -> bool:
        """In a layer that is not unrolled, a masked step outputs the first state, even before any real step."""
        return self.is_tfjs or (not self.on_theano and self.numbers < ((2, 2, 5) if self.is_standalone else (2, 2, 0)))

    @property
    def bidirectional_repeats(self) -> bool:
        """`Bidirectional` repeats the previous output at a masked step, where later versions give zeros."""
        return self.is_tfjs or self.is_standalone or self.numbers < (2, 2, 0)

    @property
    def stacked_states_are_flat(self) -> bool:
        return self.is_tfjs or self.is_standalone or self.numbers < (2, 2, 0)

    @property
    def stacked_states_are_reversed(self) -> bool:
        return self.is_tfjs or (self.is_standalone and self.numbers < (2, 2, 3))

    @property
    def time_distributed_passes_mask(self) -> bool:
        return not self.is_standalone or self.numbers >= (2, 2, 0)

    @property
    def kept_state_beats_initial_state(self) -> bool:
        """A stateful layer that is also given an initial state uses it only while its own state is all zeros."""
        return self.generation == 2 and not (self.predates_tensorflow_2_2 or self.is_tfjs)

    @property
    def predates_tensorflow_2_2(self) -> bool:
        """TensorFlow 1.13 to 2.1 all label their files "2.2.4-tf", and 2.2 is the first to say "2.3.0-tf"."""
        return self.is_standalone or self.numbers < (2, 3, 0)

    @property
    def resizes_from_the_corner(self) -> bool:
        """Bilinear upsampling lines up the first pixels, where later versions line up the images' centres."""
        return self.is_standalone or self.numbers < (2, 2, 0)

    @property
    def relu_passes_mask(self) -> bool:
        return self.is_standalone or self.numbers >= (2, 5, 0)

    @property
    def attention_sees_masks(self) -> bool:
        """`MultiHeadAttention` reads the masks on its inputs, and passes the query's on."""
        return self.numbers >= (2, 10, 0)

    @property
    def recurrent_layers_pass_mask(self) -> bool:
        return self.numbers < (3, 16, 0)

    @property
    def merging_sees_masks(self) -> bool:
        return not (3, 0, 0) <= self.numbers < (3, 4, 0)
