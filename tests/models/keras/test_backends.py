"""The same tests on Keras's other backends, with TensorFlow not importable."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = (
    "test_tracing.py",
    "test_tracing_matrix.py",
    "test_training.py::test_the_seed_alone_decides_the_weights",
    "test_devices.py",
    "test_classifier.py::test_a_round_trains_on_any_backend",
    "test_loading.py::test_third_party_files_load_trace_and_retrain[amp_conv1d_lstm.h5]",
)
WITHOUT_TENSORFLOW = (
    "import sys, pytest; sys.modules['tensorflow'] = sys.modules['tf_keras'] = None; "
    "sys.exit(pytest.main(sys.argv[1:]))"
)
# The models are tiny, so nearly all the time goes into compiling. This halves it.
QUICK_COMPILING = {
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "XLA_FLAGS": "--xla_cpu_use_fusion_emitters=false",
}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_tracing_training_and_loading(backend):
    if importlib.util.find_spec(backend) is None:
        pytest.skip(f"{backend} is not installed")
    here = Path(__file__).parent
    files = [f"{here}/{name}" for name in TESTS]
    result = subprocess.run(
        [
            sys.executable,
            "-c",
            WITHOUT_TENSORFLOW,
            "-q",
            "-p",
            "no:cacheprovider",
            *files,
        ],
        env=os.environ | QUICK_COMPILING | {"KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-2000:]
