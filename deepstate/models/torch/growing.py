"""Give a module room for new classes and new words, in place."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from deepstate.models.errors import NotTrainableError
from deepstate.models.generic.outputs import Form, OutputActivation
from deepstate.models.generic.tracer import EngineTracer
from deepstate.models.inputs import Array
from deepstate.models.torch.calling import Calling, Head, linear_calls, to_tensors
from deepstate.models.torch.engine import TorchEngine


def calling_of(tracer: EngineTracer) -> Calling:
    assert isinstance(tracer.engine, TorchEngine)
    return tracer.engine.calling


def add_classes(
    module: nn.Module, tracer: EngineTracer, count: int, multi_label: bool
) -> Head | None:
    """Add `count` outputs to the last linear layer, which ranks the old classes as before.

    Returns the layer at which the scores are to be read from now on, if not at the module's end.
    """
    calling, form = calling_of(tracer), tracer.activation.form
    first = tracer.longest_first(np.arange(len(tracer.inputs))[: calling.rows or 16])
    sample = to_tensors(tracer.batch(first), module)
    with torch.no_grad(), linear_calls(module) as calls:
        before = OutputActivation(form)(calling(module, sample).cpu().numpy())
    if calls:
        layer, width = calls[-1][0], calls[-1][0].out_features
        name = next(name for name, part in module.named_modules() if part is layer)
        weight = _widened(layer.weight.detach(), count, 0)
        set_weights(layer, weight, None if layer.bias is None else _widened(layer.bias, count, 1))
        # The module's own code behind the layer may not carry more outputs, as a sigmoid does not.
        cut_short = replace(calling, head=calling.head or Head(name, width), place=0)
        logits: Form = "independent logits" if multi_label else "logits"
        for way in (calling, cut_short) if width > 1 else (cut_short,):
            if _ranks_alike(module, way, logits if way.head else form, sample, before, count):
                return way.head
    raise NotTrainableError(
        "The model cannot take a new class, since its scores do not come from an nn.Linear. Add "
        "the class to the model yourself and start a workspace with it."
    )


def _widened(old: Tensor, count: int, less: float) -> Tensor:
    old = old.detach()
    if len(old) == 1:
        old = torch.cat([torch.zeros_like(old), old])  # softmax(0, z) is (1 - sigmoid, sigmoid).
    # The mean of the old scores, less a little, never wins until it has been trained.
    return torch.cat([old, *[old.mean(dim=0, keepdim=True) - less] * count])


def _ranks_alike(
    module: nn.Module,
    calling: Calling,
    form: Form,
    sample: dict[str, Tensor],
    before: Array,
    count: int,
) -> bool:
    try:
        with torch.no_grad():
            scores = calling(module, sample).cpu().numpy()
    except (RuntimeError, ValueError):
        return False
    old = OutputActivation(form)(scores)[:, :-count]
    old, before = (shares / shares.sum(axis=1, keepdims=True) for shares in (old, before))
    return old.shape == before.shape and np.allclose(old, before, 0, 1e-4)


def word_embedding(module: nn.Module) -> nn.Embedding | None:
    """The module's one embedding, if it can learn."""
    found = [part for part in module.modules() if isinstance(part, nn.Embedding)]
    return found[0] if len(found) == 1 and found[0].weight.requires_grad else None


def set_weights(layer: nn.Module, weight: Tensor, bias: Tensor | None = None) -> None:
    """Resize an nn.Linear or an nn.Embedding."""
    layer.weight = nn.Parameter(weight)
    setattr(
        layer, "out_features" if isinstance(layer, nn.Linear) else "num_embeddings", len(weight)
    )
    if bias is not None:
        layer.bias = nn.Parameter(bias)
