"""Do the jobs of run.py in OpenVINO or tract. This runs in their environment, without onnx-rnn."""

import json
import sys
from pathlib import Path

import numpy as np


def in_openvino(path, feeds):
    import openvino

    # Its default on a recent CPU is bfloat16.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    model = openvino.Core().compile_model(path, "CPU", settings)
    for feed in feeds:
        yield model(feed).to_tuple()


def in_tract(path, feeds):
    import tract

    for feed in feeds:  # with a free batch, tract aborts on a recurrent node that has no initial state
        model = tract.onnx().load(path)
        for index, x in enumerate(feed):
            dtype = "bool" if x.dtype == bool else f"{x.dtype.kind}{8 * x.itemsize}"
            model.set_input_fact(index, ",".join([*map(str, x.shape), dtype]))
        for index in range(model.output_count()):
            model.set_output_fact(index, None)
        yield [result.to_numpy() for result in model.into_model().into_runnable().run(feed)]


if __name__ == "__main__":
    run = {"OpenVINO": in_openvino, "tract": in_tract}[sys.argv[1]]
    for job in json.loads(Path(sys.argv[2]).read_text()):
        feeds = [[np.fromfile(x["file"], x["dtype"]).reshape(x["shape"]) for x in feed] for feed in job["feeds"]]
        result = {"answers": []}
        try:
            for outputs in run(job["model"], feeds):
                result["answers"].append([{"shape": y.shape, "data": y.ravel().tolist()} for y in outputs])
        except Exception as error:  # each runtime has its own
            result["error"] = str(error)
        Path(job["result"]).write_text(json.dumps(result))
