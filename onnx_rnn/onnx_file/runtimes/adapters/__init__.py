"""One file for each runtime, with a class `Adapter` that follows `../server.py`.

An adapter is loaded by its path in a child process. It imports nothing from onnx_rnn, so that the child starts quickly.
"""
