"""Export small PyTorch models to ONNX, with what PyTorch itself computes, as the cases in ../onnx.

Run it with torch, onnx and onnxscript installed: python onnx_pytorch.py
"""

import json
from pathlib import Path
from typing import List

import numpy as np
import onnx
import torch
from torch import nn

CASES = Path(__file__).parents[1] / "onnx"


class CausalConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.front, self.gru = nn.Conv1d(3, 4, 3), nn.GRU(4, 5, 2, batch_first=True)
        self.norm, self.head = nn.LayerNorm(5), nn.Linear(5, 2)

    def forward(self, x):
        y, _ = self.gru(self.front(nn.functional.pad(x.transpose(1, 2), (2, 0))).transpose(1, 2))
        return self.head(self.norm(y).reshape(-1, 5)).view(x.size(0), x.size(1), 2)


class LastStep(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 5, batch_first=True), nn.Linear(5, 2)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1]).softmax(-1)


class WrittenOutLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.of_x, self.of_h = nn.Linear(3, 20), nn.Linear(5, 20)

    def forward(self, x):
        h, c = torch.zeros(x.size(0), 5), torch.zeros(x.size(0), 5)
        steps: List[torch.Tensor] = []
        for t in range(x.size(1)):
            i, f, g, o = (self.of_x(x[:, t]) + self.of_h(h)).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            steps.append(h)
        return torch.stack(steps, 1)


class WrittenOutGru(nn.Module):
    def __init__(self):
        super().__init__()
        self.of_x, self.of_h = nn.Linear(3, 15), nn.Linear(5, 15)

    def forward(self, x):
        h, steps = torch.zeros(x.size(0), 5), x.unbind(1)
        for t in range(len(steps)):
            xr, xz, xn = self.of_x(steps[t]).chunk(3, 1)
            hr, hz, hn = self.of_h(h).chunk(3, 1)
            candidate = (xn + (xr + hr).sigmoid() * hn).tanh()
            h = candidate + (xz + hz).sigmoid() * (h - candidate)
        return h


def record(name, what, model, nodes, shapes, **settings):
    folder = CASES / f"pytorch_{name}"
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    path, feeds = folder / "model.onnx", [torch.randn(*shape, 3) for shape in shapes]
    free = {"dynamic_axes": {"x": {0: "rows", 1: "steps"}}} if len(set(shapes)) > 1 else {}
    settings = {"dynamo": False, **free, **settings}
    torch.onnx.export(model.eval(), (feeds[0],), path, input_names=["x"], output_names=["y"], **settings)
    exported = onnx.load(path, load_external_data=False)
    for node in exported.graph.node:
        node.ClearField("metadata_props")  # tracebacks, with the paths of the machine
    onnx.save(exported, path)
    for number, x in enumerate(feeds):
        np.savez(folder / "samples" / f"{number}.npz", **{"in/x": x.numpy(), "out/y": model(x).detach().numpy()})
    case = {"what": what, "source": "model.onnx", "max_rnn_nodes": nodes, "producer": f"PyTorch {torch.__version__}"}
    case.update(oracle="the PyTorch module", inputs=["x"], outputs=["y"], expect="canonical")
    (folder / "case.json").write_text(json.dumps(case, indent=2) + "\n")


torch.manual_seed(0)
FREE, FIXED = [(2, 9), (1, 4)], [(2, 9), (2, 9)]
record("fixed_length", "a causal convolution and two GRUs, with every size built in", CausalConvolution(), 2, FIXED)
record("opset_9", "an LSTM's last step", LastStep(), 1, FREE, opset_version=9)
record(
    "dynamo", "the same from the newer exporter, with its weights in a second file", LastStep(), 1, FIXED, dynamo=True
)
record("lstm_loop", "an LSTM that TorchScript wrote as a Loop", torch.jit.script(WrittenOutLstm()), 1, FREE)
record("gru_loop", "a GRU that loops over a list of steps", torch.jit.script(WrittenOutGru()), 1, FREE)
