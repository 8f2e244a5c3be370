from onnx_rnn.cli.app import main

main()
