"""The little that differs between TensorFlow, JAX and PyTorch: devices and compilation."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, cast

import keras
import numpy as np
from numpy.typing import NDArray

from deepstate.models import devices

Tensor = Any
NAME: str = keras.backend.backend()
# Batches in flight. With two, Python and the transfers to a GPU overlap with the computing.
THREADS = 1 if NAME == "torch" else 2


def hush_mask_warning() -> None:
    """Keras 3.16 warns of every masked recurrent layer, even the last, whose mask nobody needs.

    Called before each use, since any `warnings.catch_warnings` that ends takes filters with it.
    """
    kinds = "LSTM|GRU|SimpleRNN|RNN|Bidirectional|TimeDistributed"
    warnings.filterwarnings("ignore", rf"Layer .* \(of type ({kinds})\) was passed")


def has_gpu() -> bool:
    if NAME == "tensorflow":
        import tensorflow as tf

        return bool(tf.config.list_logical_devices("GPU"))
    if NAME == "jax":
        import jax

        return bool(jax.default_backend() == "gpu")
    import torch

    return bool(torch.cuda.is_available())


def resolve_device(device: str) -> str:
    """Where work will run: "cpu" or "gpu:0". Within `running_on`, "auto" is that device."""
    mend = f"check the driver, and that {NAME} has its CUDA libraries (DeepState's `gpu` extra)"
    resolved = devices.resolve(device, has_gpu, mend)
    if resolved != "cpu" and (clash := devices.cudnn_clash()):
        warnings.warn(clash, stacklevel=1)
    return resolved


def on_gpu() -> bool:
    return resolve_device("auto") != "cpu"


@contextlib.contextmanager
def running_on(device: str) -> Iterator[None]:
    """Place work on a device that `resolve_device` named. That holds for the calling thread."""
    hush_mask_warning()
    with contextlib.ExitStack() as stack:
        stack.enter_context(devices.defaulting_to(device))
        if has_gpu():
            stack.enter_context(keras.device("cpu:0" if device == "cpu" else device))
        if device != "cpu":
            stack.enter_context(full_precision())
        yield


def without_gradients() -> contextlib.AbstractContextManager[Any]:
    if NAME != "torch":
        return contextlib.nullcontext()
    import torch

    return cast(contextlib.AbstractContextManager[Any], torch.no_grad())


def full_precision() -> contextlib.AbstractContextManager[Any]:
    """A GPU's TensorFloat-32 products keep three digits, too few to agree with the CPU to 1e-4."""
    if NAME == "jax":
        import jax

        return cast(contextlib.AbstractContextManager[Any], jax.default_matmul_precision("float32"))
    return devices.switched(NAME, devices.torch_without_tf32 if NAME == "torch" else _without_tf32)


def _without_tf32() -> Callable[[], None]:
    import tensorflow as tf

    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    return lambda: tf.config.experimental.enable_tensor_float_32_execution(before)


def compiled(function: Callable[..., Any], xla: bool = False) -> Callable[..., Any]:
    """Compile for each new shape. Without XLA, TensorFlow keeps its own kernels, like cuDNN's."""
    result = function
    if NAME == "tensorflow":
        import tensorflow as tf

        # The warning is about Python loops that retrace; ours meets a few fixed shapes.
        tf.get_logger().addFilter(_not_about_retracing)
        # AutoGraph stops at Keras's layers, so it would only rewrite our code, slowly and noisily.
        result = tf.function(function, jit_compile=xla, autograph=False)
    elif NAME == "jax":
        import jax

        result = jax.jit(function)
    return result


def _not_about_retracing(record: Any) -> bool:
    return "triggered tf.function retracing" not in record.getMessage()


def to_tensor(array: NDArray[Any] | Tensor) -> Tensor:
    if isinstance(array, np.ndarray) and array.dtype == object:
        import tensorflow as tf

        return tf.constant(array)
    return keras.ops.convert_to_tensor(array)


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    foreign = NAME == "torch" and not isinstance(tensor, np.ndarray)
    return np.asarray(keras.ops.convert_to_numpy(tensor) if foreign else tensor)
