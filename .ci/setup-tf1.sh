# Sourced by .ci/run. TensorFlow 1 is the real target of the tf1 weight layout, and needs Python 3.7.
# PYENV_VERSION makes pyenv choose that Python. Without pyenv, python3.7 must be on PATH.
PYENV_VERSION=3.7 python3.7 -m venv "$work/tf1"
"$work/tf1/bin/pip" install --quiet --disable-pip-version-check tensorflow==1.15.5 'protobuf<3.21'
export TF1_PYTHON="$work/tf1/bin/python"
