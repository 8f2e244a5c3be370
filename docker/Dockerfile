# Build from the root of the repository. README.md beside this file lists the flavours.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}
ARG FLAVOUR=converter

# pip compiles the bytecode now, which the image's user could not do, and which halves TensorFlow's import time.
COPY docker/requirements/${FLAVOUR}.txt /opt/requirements.txt
RUN python3 -m venv /opt/onnx-rnn \
 && /opt/onnx-rnn/bin/pip install --quiet --no-cache-dir --no-deps --requirement /opt/requirements.txt \
 && rm -rf /opt/onnx-rnn/lib/python3*/site-packages/tensorflow/include

COPY pyproject.toml README.md /opt/source/
COPY onnx_rnn /opt/source/onnx_rnn
RUN /opt/onnx-rnn/bin/pip install --quiet --no-cache-dir --no-deps /opt/source \
 && useradd --uid 10001 --no-create-home --home-dir /tmp onnx-rnn \
 && install --directory --mode 1777 /out

# With its home in /tmp, the image runs under any --user and with --read-only.
ENV PATH=/opt/onnx-rnn/bin:$PATH HOME=/tmp ORT_DISABLE_TELEMETRY=1
USER 10001
WORKDIR /out
ENTRYPOINT ["onnx-rnn"]
CMD ["--help"]
