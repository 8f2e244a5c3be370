from keras import backend as K
from keras.engine.topology import Layer


class WeightedMean(Layer):
    def build(self, input_shape):
        self.score = self.add_weight(name="score", shape=(input_shape[-1], 1), initializer="uniform")
        super().build(input_shape)

    def call(self, x, mask=None):
        weights = K.exp(K.tanh(K.dot(x, self.score)))
        return K.sum(x * weights, axis=1) / (K.sum(weights, axis=1) + K.epsilon())

    def compute_output_shape(self, input_shape):
        return input_shape[0], input_shape[-1]
