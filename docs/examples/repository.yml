# Copy this to .github/workflows/models.yml, and replace OWNER and COMMIT by where you get onnx-rnn.
name: Model gate
on: pull_request
permissions:
  contents: read
jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: shipped
      - uses: OWNER/onnx-rnn@COMMIT  # with no `model`, it checks those that pyproject.toml lists
        with:
          previous: shipped
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: model-reports
          path: onnx-rnn-reports
