"""Turn the values that a loop carries without changing them into its constants.

When TensorFlow lowers a `While`, as the TensorFlow.js converter does by default, even the weights are carried.
"""

from __future__ import annotations

from onnx_rnn.from_tensorflow.graph.graph import Graph


def capture_unchanging(graph: Graph) -> None:
    """The graph must have no control edges."""
    consumers, same = graph.consumers(), dict[str, str]()
    for condition in graph.with_op("LoopCond"):
        for switch, _ in consumers[condition.output()]:
            merge = graph.maker(switch.inputs[0])
            if merge.op != "Merge" or graph.origin(graph.next_value(merge)) != switch.output(1):
                continue
            entry = graph.loop_entry(merge)
            entry.attrs["is_constant"] = True
            same |= {merge.output(): entry.output(), switch.output(1): entry.output()}
            same |= {end.output(): entry.inputs[0] for end, _ in consumers[switch.output(0)] if end.op == "Exit"}
    for tensor in same:  # one loop's result may be another's constant
        while same[tensor] in same:
            same[tensor] = same[same[tensor]]
    graph.redirect(same)
    graph.prune()
