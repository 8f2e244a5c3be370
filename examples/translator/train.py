"""Train the example translator, which spells out the numbers from 1 to 999. Needs tf-keras.

It writes model.h5 and words.txt beside this file.
"""

from pathlib import Path

import numpy as np
import tf_keras as keras
from tf_keras import layers

SMALL = """one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
eighteen nineteen"""
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
WORDS = ["<pad>", "<start>", "<end>", *SMALL.split(), *TENS.split(), "hundred"]


def spelled(number):
    if number >= 100:
        return [*spelled(number // 100), "hundred", *spelled(number % 100)]
    if number >= 20:
        return [TENS.split()[number // 10 - 2], *spelled(number % 10)]
    return SMALL.split()[number - 1 : number] if number else []


def translator():
    digits, words = (keras.Input((None,), dtype="int32", name=name) for name in ("digits", "words"))
    encoder = layers.Bidirectional(layers.GRU(16, return_sequences=True, return_state=True), name="encoder")
    memory, *states = encoder(layers.Embedding(11, 12, mask_zero=True)(digits))
    decoder = layers.GRU(32, return_sequences=True, name="decoder")
    y = decoder(layers.Embedding(len(WORDS), 12, mask_zero=True)(words), initial_state=layers.concatenate(states))
    y = layers.concatenate([y, layers.Attention()([y, memory])])
    return keras.Model([digits, words], layers.Dense(len(WORDS), "softmax", name="next_word")(y))


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    numbers = [*range(1, 1000), *[*range(1, 100)] * 3]  # short numbers are rare, so they are shown more often
    sources = keras.utils.pad_sequences([[int(digit) + 1 for digit in str(n)] for n in numbers], padding="post")
    sentences = [[WORDS.index(word) for word in ("<start>", *spelled(n), "<end>")] for n in numbers]
    targets = keras.utils.pad_sequences(sentences, padding="post")
    model = translator()
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", ["accuracy"])
    model.fit([sources, targets[:, :-1]], np.asarray(targets[:, 1:]), batch_size=64, epochs=40, verbose=2)
    model.save(Path(__file__).with_name("model.h5"), include_optimizer=False)
    Path(__file__).with_name("words.txt").write_text("\n".join(WORDS) + "\n")
