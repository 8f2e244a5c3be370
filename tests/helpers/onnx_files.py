"""Write, edit, run and look into ONNX files, with no help from the package."""

import onnx
import onnxruntime

RECURRENT_OPS = ("LSTM", "GRU", "RNN")


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run_onnx(path, *inputs):
    """The outputs of a file, given an array for each of its inputs in order."""
    session = open_session(path)
    return session.run(None, {item.name: array for item, array in zip(session.get_inputs(), inputs, strict=True)})


def all_nodes(graph):
    """The nodes of a graph, with those inside its loops and branches."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def ops(path):
    """The op types of a file's main graph, in order."""
    return [node.op_type for node in onnx.load(path).graph.node]


def recurrent_ops(path):
    """The op types of a file's recurrent nodes and loops, at any depth."""
    kinds = (*RECURRENT_OPS, "Loop", "Scan")
    return [node.op_type for node in all_nodes(onnx.load(path).graph) if node.op_type in kinds]


def edit_model(path, change):
    """Let `change` edit a file's ModelProto in place. External weights are neither read nor written."""
    model = onnx.load_model_from_string(path.read_bytes())
    change(model)
    path.write_bytes(model.SerializeToString())


def replacing_in_metadata(old, new):
    """A change for `edit_model` that replaces text in the converter's metadata."""

    def change(model):
        assert old in model.metadata_props[0].value
        model.metadata_props[0].value = model.metadata_props[0].value.replace(old, new)

    return change
