"""Read TensorFlow and Keras models."""

import os
import platform

# By itself TensorFlow uses oneDNN only on recent CPUs. Its other kernels refuse some dilations, and place a 3-D window
# that is narrower than its stride differently, so the verdict on a model would depend on the machine.
if platform.machine().lower() in ("x86_64", "amd64"):
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# oneDNN's own allocator never gives memory back, so it would hold twice the weights long after the original has run.
os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")

is_gpu_unwanted = False


def give_up_the_gpu() -> None:
    """Promise that TensorFlow will never need a GPU in this process, which is ours. devices.py then hides it."""
    global is_gpu_unwanted
    is_gpu_unwanted = True
