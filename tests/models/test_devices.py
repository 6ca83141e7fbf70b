import os
from contextlib import ExitStack

import pytest

from deepstate.models import devices


def test_pytorchs_tf32_is_off_until_the_last_batch_ends(request):
    torch = pytest.importorskip("torch")
    matmul, before = torch.backends.cuda.matmul, torch.backends.cuda.matmul.fp32_precision
    request.addfinalizer(lambda: setattr(matmul, "fp32_precision", before))
    matmul.fp32_precision = "tf32"
    first, second = ExitStack(), ExitStack()
    for batch in (first, second):
        batch.enter_context(devices.switched("torch", devices.torch_without_tf32))
    first.close()
    assert torch.backends.cudnn.rnn.fp32_precision == "ieee"
    second.close()
    assert matmul.fp32_precision == "tf32"


def test_no_process_takes_a_whole_gpu():
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_gpus_come_from_the_variable_or_else_the_driver(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert devices.visible_gpus() == []
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a\necho GPU-b\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert devices.visible_gpus() == ["GPU-a", "GPU-b"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.visible_gpus() == []


def test_two_builds_of_cudnn_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    for count, name in enumerate(("nvidia_cudnn_cu12", "nvidia_cudnn_cu13"), start=1):
        (tmp_path / f"{name}-9.dist-info").mkdir()
        (tmp_path / f"{name}-9.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 9\n")
        os.utime(tmp_path, (count, count))
        clash = devices.cudnn_clash.__wrapped__()
        assert (clash is None) == (count == 1)
    assert "nvidia-cudnn-cu12 and nvidia-cudnn-cu13" in clash
