"""Saves TensorFlow 1 graphs as cases. Needs TensorFlow 1.6 or 1.15.

A model is a function that builds a graph and returns its outputs. Its inputs are the tensors
named by the keys of its `draw` function.
"""

from pathlib import Path

import tensorflow as tf
from graphs_common import draw_feeds, is_selected, random_weight, start_case, write_case

tf.logging.set_verbosity(tf.logging.ERROR)

PRODUCER = "tensorflow " + tf.__version__


def placeholder(name, *shape, dtype=tf.float32):
    return tf.placeholder(dtype, shape, name)


def named(**tensors):
    return [tf.identity(tensor, name) for name, tensor in tensors.items()]


def embed(ids, count, size, name="embedding"):
    return tf.nn.embedding_lookup(tf.get_variable(name, [count, size]), ids)


def randomize(session, rng):
    session.run(tf.global_variables_initializer())
    for variable in tf.trainable_variables():
        variable.load(random_weight(rng, variable.name, variable.shape.as_list()), session)


class Checkpoint:
    source = "model.ckpt"

    def save(self, session, inputs, outputs):
        """Writes the files, and returns the words that a user must add to `convert`."""
        tf.train.Saver(save_relative_paths=True).save(session, "./" + self.source)
        args = ["--outputs", ",".join(outputs)]
        if any(session.graph.get_operation_by_name(name).type != "Placeholder" for name in inputs):
            args = ["--inputs", ",".join(inputs), *args]
        return args

    def load(self, session):
        tf.train.import_meta_graph(self.source + ".meta").restore(session, "./" + self.source)


class Frozen:
    """Variables that are not trainable stay variables, and the op `initialize_state` resets them."""

    source = "frozen.pb"

    def save(self, session, inputs, outputs):
        state = [variable for variable in tf.global_variables() if variable not in tf.trainable_variables()]
        roots = list(outputs)
        if state:
            roots.append(tf.variables_initializer(state, "initialize_state").name)
        graph = tf.graph_util.convert_variables_to_constants(
            session, session.graph_def, roots, variable_names_blacklist=[variable.op.name for variable in state]
        )
        Path(self.source).write_bytes(graph.SerializeToString())
        return ["--outputs", ",".join(outputs)] if len(roots) > 1 else []

    def load(self, session):
        graph = tf.GraphDef.FromString(Path(self.source).read_bytes())
        tf.import_graph_def(graph, name="")
        if any(node.name == "initialize_state" for node in graph.node):
            session.run("initialize_state")


class SavedModel:
    """The signature's keys are the names of its tensors."""

    source = "saved_model"

    def save(self, session, inputs, outputs):
        def tensors(names):
            return {name: session.graph.get_tensor_by_name(name + ":0") for name in names}

        tf.saved_model.simple_save(session, self.source, tensors(inputs), tensors(outputs))
        return []

    def load(self, session):
        tf.saved_model.loader.load(session, ["serve"], self.source)


def run(session, feed, outputs):
    feed = {name + ":0": value for name, value in feed.items()}
    switch = [op for op in session.graph.get_operations() if op.name.endswith("keras_learning_phase")]
    feed.update({op.outputs[0]: False for op in switch})
    return dict(zip(outputs, session.run([name + ":0" for name in outputs], feed)))


def run_files(storage, feed, outputs):
    """Loads afresh for each sample, so that none sees the state that another left."""
    with tf.Graph().as_default(), tf.Session() as session:
        storage.load(session)
        return run(session, feed, outputs)


def case(storage_type, draw, nodes=None, message=None, version="1.15", producer=PRODUCER, seed=0):
    """Writes the decorated model's case, if this is the TensorFlow `version` that it asks for."""

    def write(model):
        if not tf.__version__.startswith(version + ".") or not is_selected(model.__name__):
            return
        rng, storage = start_case(model.__name__, seed), storage_type()
        feeds = draw_feeds(rng, draw)
        if storage_type is SavedModel:  # A signature is a map, so it has no order but that of its keys.
            feeds = [dict(sorted(feed.items())) for feed in feeds]
        with tf.Graph().as_default(), tf.Session() as session:
            outputs = [tensor.op.name for tensor in model()]
            randomize(session, rng)
            args = storage.save(session, list(feeds[0]), outputs)
        if message:
            write_case(model, producer, storage.source, args, [], [], "None: no two runs agree.", message=message)
            return
        results = [run_files(storage, feed, outputs) for feed in feeds]
        oracle = f"The saved files, loaded and run by TensorFlow {tf.__version__} on a CPU."
        write_case(model, producer, storage.source, args, feeds, results, oracle, nodes)

    return write
