"""Run a streaming model one frame at a time, with only onnxruntime and NumPy.

python examples/stream.py MODEL.onnx FRAMES.json
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
source, *states = session.get_inputs()
state = {item.name: np.zeros([1 if size == "batch" else size for size in item.shape], np.float32) for item in states}
wanted = [session.get_outputs()[0].name, *(name.removesuffix("_in") + "_out" for name in state)]

for frame in json.loads(Path(sys.argv[2]).read_text()):
    result, *carried = session.run(wanted, {source.name: np.float32([[frame]]), **state})
    state = dict(zip(state, carried, strict=True))
    print(json.dumps(result.ravel().tolist()))
