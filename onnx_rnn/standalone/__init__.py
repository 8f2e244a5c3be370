"""Files that users copy to other machines. Each runs there without onnx-rnn."""
