# Sourced by .ci/run. PyTorch is the real target of one weight layout. It stays out of the project's environment.
python3 -m venv "$work/torch"
"$work/torch/bin/pip" install --quiet torch==2.13.0 numpy
export TORCH_PYTHON="$work/torch/bin/python"
