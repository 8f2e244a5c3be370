"""Small teacher-forced translators, and searches over them that use nothing but Keras."""

import itertools
from functools import partial

import numpy as np
import tf_keras

import onnx_rnn
from tests.helpers.conversion import convert
from tests.helpers.keras_models import randomized

WORDS, TOKENS = 9, 5
"""The sizes of the source's vocabulary and the target's."""


def translator(
    package=tf_keras,
    cell="LSTM",
    attend=None,
    *,
    depth=1,
    masked=False,
    one_hot=False,
    both_ways=False,
    joined=False,
    lengths=(None, None),
    activation="softmax",
    batch=None,
    **settings,
):
    """`attend(layers, query, memory)` gives a context for each step. `joined` adds the encoder's state to each."""
    layers = package.layers

    def read(name, length, size):
        if one_hot:
            given = package.Input((length, size), batch, name=name)
            return given, layers.Masking()(given) if masked else given
        given = package.Input((length,), batch, name=name, dtype="int32")
        return given, layers.Embedding(size, 4, mask_zero=masked)(given)

    def recurrent(width, name):
        return getattr(layers, cell)(width, return_sequences=True, return_state=True, name=name, **settings)

    (source, x), (target, y) = read("source", lengths[0], WORDS), read("target", lengths[1], TOKENS)
    for level in range(depth):
        name = f"encoder_{level}"
        x, *states = (layers.Bidirectional(recurrent(3, name)) if both_ways else recurrent(6, name))(x)
        if both_ways:
            half = len(states) // 2
            states = [layers.Concatenate()(list(pair)) for pair in zip(states[:half], states[half:], strict=True)]
        if joined:
            y = layers.Concatenate()([y, layers.RepeatVector(lengths[1])(states[0])])
        y = recurrent(6, f"decoder_{level}")(y, initial_state=states)[0]
    if attend:
        y = layers.Concatenate()([y, attend(layers, y, x)])
    scores = layers.TimeDistributed(layers.Dense(TOKENS, activation), name="scores")(y)
    return randomized(package.Model([source, target], scores), scale=1.0)


def dot(layers, query, memory):
    weights = layers.Activation("softmax")(layers.Dot((2, 2))([query, layers.Dense(6, name="keys")(memory)]))
    return layers.Dot((2, 1))([weights, memory])


def luong(layers, query, memory):
    return layers.Attention(use_scale=True)([query, memory])


def additive(layers, query, memory):
    return layers.AdditiveAttention()([layers.Dense(6)(query), memory, layers.Dense(6, name="keys")(memory)])


def heads(layers, query, memory):
    return layers.MultiHeadAttention(2, 7, name="heads")(query, memory)


def around(decode, length=None, masked=False):
    """A translator whose `decode(embedded tokens, memory, state)` gives the outputs."""
    layers = tf_keras.layers
    source, target = (tf_keras.Input((length,), name=name) for name in ("source", "target"))
    encoder = layers.GRU(6, return_sequences=True, return_state=True)
    encoded = encoder(layers.Embedding(WORDS, 4, mask_zero=masked)(source))
    outputs = decode(layers.Embedding(TOKENS, 4, mask_zero=masked)(target), *encoded)
    return randomized(tf_keras.Model([source, target], outputs), scale=1.0)


def sentences(model, rows=4):
    """Inputs for the model's source. All rows but the first end in padding."""
    shape = model.inputs[0].shape
    ids = np.random.default_rng(3).integers(1, WORDS, (rows, shape[1] or 6))
    ids[np.arange(ids.shape[1]) >= ids.shape[1] - np.arange(rows)[:, None]] = 0
    return ids if len(shape) == 2 else np.eye(WORDS, dtype=np.float32)[ids] * (ids > 0)[..., None]


class Oracle:
    """Runs the whole Keras model once for every sentence that has so many steps. Its last input is the decoder's."""

    def __init__(self, model, sources, start, steps, logits=False):
        shape, self.steps, self.rows = model.inputs[-1].shape, steps, len(sources[0])
        prefixes = list(itertools.product(range(TOKENS), repeat=steps - 1))
        ids = np.ones((len(prefixes), shape[1] or steps), np.int32)
        ids[:, :steps] = [(start, *prefix) for prefix in prefixes]
        target = ids if len(shape) == 2 else np.eye(TOKENS, dtype=np.float32)[ids]
        inputs = [*(source.repeat(len(ids), 0) for source in sources), np.concatenate([target] * self.rows)]
        scores = np.asarray(model(inputs), np.float64).reshape(self.rows, len(ids), -1, TOKENS)
        scores = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True) if logits else scores
        self.next = [
            {prefix[:at]: row[index, at] for index, prefix in enumerate(prefixes) for at in range(steps)}
            for row in np.log(np.maximum(scores, 1e-300))
        ]

    def total(self, row, tokens):
        return sum(self.next[row][tokens[:at]][token] for at, token in enumerate(tokens))

    def search(self, beams, end=None):
        """Beam search as textbooks give it. With TOKENS ** (steps - 1) beams, it drops nothing."""
        found = []
        for row in range(self.rows):
            kept = [()]
            for _ in range(self.steps):
                longer = [(*one, token) for one in kept if end not in one for token in range(TOKENS)]
                ended = [one for one in kept if end in one]
                kept = sorted(longer + ended, key=partial(self.total, row), reverse=True)[:beams]
            found.append([*kept[0], *[end] * (self.steps - len(kept[0]))])
        return found


def assert_decodes(model, folder, sources=None, logits=False, **keywords):
    """Convert with --decoder, and compare greedy, narrow and exhaustive searches with the oracle's."""
    converted, sources = convert(model, folder, decoder="target", **keywords), sources or {"source": sentences(model)}
    decoder = onnx_rnn.Decoder(converted.path)
    for start in (0, 1):
        oracle = Oracle(model, list(sources.values()), start, 4, logits)
        for beams, end in itertools.product((1, 2, TOKENS**3), (None, 2)):
            found = decoder.decode(sources, start=start, steps=4, end=end, beams=beams)
            assert found.tolist() == oracle.search(beams, end), (start, beams, end)
    return converted
