"""Call a module in the way that its author meant, and leave the user's own one untouched."""

import copy
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.overrides import TorchFunctionMode

from deepstate.errors import InputError
from deepstate.models.batches import is_out_of_memory
from deepstate.models.errors import gist, not_a_classifier
from deepstate.models.generic.engine import Batch
from deepstate.models.generic.outputs import find_scores
from deepstate.models.generic.probing import require_rows_alone, rows_mix
from deepstate.models.inputs import Array

BATCH_SIZE = "batch_size"
_STATE = re.compile(r"(.*_)?(hidden|states?|hx|hc|[hc]_?0|h|c)(_states?)?", re.IGNORECASE)
_STATE_TYPES = (Tensor, tuple, type(None))
_ROUNDING = 1e-5


def is_state(name: str) -> bool:
    """Whether an argument's name says that it takes a first hidden state."""
    return _STATE.fullmatch(name) is not None


def arguments(module: nn.Module) -> dict[str, bool]:
    """The arguments of `forward`, and whether each is required."""
    if isinstance(module, torch.jit.ScriptModule):
        return {x.name: not x.has_default_value() for x in module.forward.schema.arguments[1:]}
    found = inspect.signature(module.forward).parameters.values()
    named = [x for x in found if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    return {x.name: x.default is x.empty for x in named} or {"input": True}


def private_copy(module: nn.Module) -> nn.Module:
    """A deep copy, even of a module that holds a hidden state from its training, or a log file."""
    held = [value for part in module.modules() for value in vars(part).values()]
    memo = {id(x): x.detach().clone() for x in tensors_in(held) if not x.is_leaf}
    with suppress(TypeError):
        return copy.deepcopy(module, dict(memo))
    parts = {id(part): part for part in module.modules()}
    for value in held:
        try:
            copy.deepcopy(value, memo | parts)
        except TypeError:
            memo[id(value)] = value
    return copy.deepcopy(module, memo)


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(part)


@contextmanager
def linear_calls(module: nn.Module) -> Iterator[list[tuple[nn.Linear, Tensor]]]:
    """Each linear layer that runs meanwhile, with its input."""
    calls: list[tuple[nn.Linear, Tensor]] = []

    def note(layer: nn.Linear, given: tuple[Tensor, ...], output: Tensor) -> None:
        calls.append((layer, given[0]))

    hooks = [x.register_forward_hook(note) for x in module.modules() if isinstance(x, nn.Linear)]
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()


@dataclass(frozen=True)
class Head:
    """A last linear layer that has grown. The code behind it takes only `width` of its outputs."""

    name: str
    width: int


@dataclass(frozen=True)
class Calling:
    """How a module takes its inputs and gives its scores.

    Attributes:
        arguments: those of `forward`, and whether each is required.
        turned: the inputs that it takes with time first.
        bundle: how the inputs are joined for a `forward` that has one argument for them all.
        rows: 1 if it takes one row at a time, or if a row's answer depends on the others.
        numeric_masks: whether it computes with its masks, and so takes no booleans.
        lengths_on_device: the same for its lengths, which otherwise stay on the CPU for packing.
        place: that of the scores among the tensors that it returns.
        head: if set, the scores are this layer's output.
    """

    arguments: Mapping[str, bool]
    turned: frozenset[str] = frozenset()
    bundle: Literal["tuple", "packed", "dict", "spread"] | None = None
    rows: int | None = None
    place: int = 0
    head: Head | None = None
    numeric_masks: bool = False
    lengths_on_device: bool = False

    def __call__(self, module: nn.Module, tensors: Mapping[str, Tensor]) -> Tensor:
        """(rows, outputs) scores, from tensors that have their rows first."""
        rows = next(iter(tensors.values())).size(0)
        scores = self.outputs(module, tensors)[self.place]
        if not torch.jit.is_tracing() and find_scores([scores.shape], rows, None) is None:
            raise ValueError(f"the output for {rows} rows has shape {tuple(scores.shape)}")
        return scores.reshape(rows, -1)

    def outputs(self, module: nn.Module, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        rows = next(iter(tensors.values())).size(0)
        weight = next(module.parameters(), torch.zeros(0))
        given = {name: self._as_taken(name, x, weight) for name, x in tensors.items()}
        joined, rest = self._bundled(given)
        packing = _PackingOnTheCpu() if self.lengths_on_device else nullcontext()
        with _fresh(module, rows), self._head_outputs(module) as logits, packing:
            for name, required in list(self.arguments.items())[1:]:
                if required and is_state(name) and name not in rest:
                    rest[name] = _first_state(module, rows)
                elif required and name == BATCH_SIZE:
                    rest[name] = rows
            returned = module(*joined, **rest)
        if self.head:
            # Some modules apply their head to every step, and then keep the last.
            return [logits[-1].reshape(rows, -1, logits[-1].shape[-1])[:, -1]]
        return [x for x in tensors_in(returned) if x.is_floating_point()]

    def _as_taken(self, name: str, x: Tensor, weight: Tensor) -> Tensor:
        if self.numeric_masks and x.dtype == torch.bool:
            x = x.to(weight.dtype)
        if self.lengths_on_device:
            x = x.to(weight.device)
        return x.transpose(0, 1).contiguous() if name in self.turned else x

    def _bundled(self, given: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        values = list(given.values())
        match self.bundle:
            case "tuple":
                return [tuple(values)], {}
            case "dict":
                return [given], {}
            case "spread":
                return values, {}
            case "packed":
                return [pack_padded_sequence(*values, batch_first=True)], {}
        return values[:1], dict(list(given.items())[1:])

    @contextmanager
    def _head_outputs(self, module: nn.Module) -> Iterator[list[Tensor]]:
        head, logits = self.head, []
        if head is None:
            yield []
            return

        def keep(layer: nn.Module, given: Any, output: Tensor) -> Tensor:
            logits.append(output)
            return output[..., -head.width :].clone()

        with module.get_submodule(head.name).register_forward_hook(keep):
            yield logits


@contextmanager
def _fresh(module: nn.Module, rows: int) -> Iterator[None]:
    """Many modules keep their batch size and their hidden state as attributes."""
    if isinstance(module, torch.jit.ScriptModule):
        yield
        return
    own = vars(module)
    before = dict(own)
    if isinstance(own.get(BATCH_SIZE), int):
        own[BATCH_SIZE] = rows
    if _state_maker(module):
        kept = [name for name in own if is_state(name) and isinstance(own[name], _STATE_TYPES)]
        if len(kept) == 1:
            own[kept[0]] = _first_state(module, rows)
    try:
        yield
    finally:
        own.update(before)


def _state_maker(module: nn.Module) -> Any:
    names = ("init_hidden", "initHidden", "_init_hidden", "init_state", "init_hidden_state")
    return next((getattr(module, name) for name in names if hasattr(module, name)), None)


def _first_state(module: nn.Module, rows: int) -> Any:
    """From the module's `init_hidden`. Without one, None makes PyTorch start from zeros."""
    if (make := _state_maker(module)) is None:
        return None
    names, device = list(inspect.signature(make).parameters), next(module.parameters()).device
    if names[1:2] == ["device"]:
        return make(rows, device)
    return make(rows) if names else make()


def to_tensors(batch: Batch, module: nn.Module) -> dict[str, Tensor]:
    """Copies, since a module may work in place. Packing wants its lengths on the CPU."""
    weight = next(module.parameters(), torch.zeros(0))
    tensors = {}
    for name, array in batch.items():
        x = torch.from_numpy(np.array(array, order="C"))
        x = x.to(weight.dtype) if x.is_floating_point() else x
        tensors[name] = x if x.ndim == 1 and "len" in name.lower() else x.to(weight.device)
    return tensors


class _PackingOnTheCpu(TorchFunctionMode):  # type: ignore[misc]
    """Lets a module both pack by its lengths and divide by them on a GPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") == "_pack_padded_sequence":
            args = (args[0], args[1].cpu(), *args[2:])
        return func(*args, **kwargs or {})


class _Ending(TorchFunctionMode):  # type: ignore[misc]
    """Notes the last linear map's width, what is made from its result, and `Engine.squashed`."""

    def __init__(self) -> None:
        super().__init__()
        self.width: int | None = None
        self.squashed: bool | None = None
        self.made: dict[int, Any] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), getattr(func, "__name__", "").rstrip("_")
        if any(id(x) in self.made for x in tensors_in(args)):
            self.made[id(result)] = result
        if name == "linear":
            self.width, self.squashed, self.made = result.shape[-1], False, {id(result): result}
        elif name in ("sigmoid", "special_expit"):
            self.squashed = True
        elif name in ("softmax", "exp", "tanh", "hardsigmoid"):
            self.squashed = None
        return result

    def place(self, outputs: list[Tensor], rows: int) -> int | None:
        """That of the scores. A hidden state that is handed back can be as wide as they are."""
        order = sorted(range(len(outputs)), key=lambda n: id(outputs[n]) not in self.made)
        place = find_scores([outputs[n].shape for n in order], rows, self.width)
        return None if place is None else order[place]


def find_calling(
    module: nn.Module, sample: Batch, head: Head | None
) -> tuple[Calling, bool | None]:
    """The way of calling that gives each row its own line of scores, and if a sigmoid ends it."""

    def scores(calling: Calling, batch: Batch) -> Array:
        return np.asarray(calling(module, to_tensors(batch, module)).float().cpu())

    calling, squashed = _way_that_runs(module, sample, head)
    if not calling.rows and rows_mix(partial(scores, calling), sample):
        calling = replace(calling, rows=1)
        require_rows_alone(partial(scores, calling), sample)
    return calling, squashed


def _way_that_runs(
    module: nn.Module, sample: Batch, head: Head | None
) -> tuple[Calling, bool | None]:
    on_cpu = all(weight.is_cpu for weight in module.parameters())
    failure, shapes = None, None
    found: dict[float, tuple[Calling, bool | None]] = {}
    for calling in _ways(Calling(arguments(module), head=head), sample, on_cpu):
        if calling.rows and (found or shapes):
            break
        # Packing takes rows for steps without a word. Equal rows then get unequal scores.
        rows = calling.rows or len(next(iter(sample.values())))
        batch = {name: x[:1].repeat(rows, axis=0) for name, x in sample.items()}
        try:
            with _Ending() as ending:
                outputs = calling.outputs(module, to_tensors(batch, module))
        except Exception as error:
            if is_out_of_memory(error):
                raise
            failure = failure or error
            continue
        if (place := ending.place(outputs, rows)) is None:
            shapes = shapes or (rows, [tuple(x.shape) for x in outputs])
            continue
        scores, squashed = outputs[place].reshape(rows, -1), False if head else ending.squashed
        if isinstance(module, torch.jit.ScriptModule) and scores.shape[1] == 1:
            squashed = "aten::sigmoid" in str(module.inlined_graph)
        spread = float((scores - scores[0]).nan_to_num().abs().max())
        found.setdefault(spread, (replace(calling, place=place), squashed))
        if spread <= _ROUNDING:
            break
    if found:
        return found[min(found)]  # A module that draws at random has some spread in every way.
    if shapes:
        raise not_a_classifier("for {} rows its outputs have shapes {}".format(*shapes))
    assert failure is not None
    given = ", ".join(f"{name} of shape {x.shape[1:]}" for name, x in sample.items())
    raise InputError(f"The model fails on rows with {given}: {gist(failure)}") from failure


def _ways(base: Calling, sample: Batch, on_cpu: bool) -> Iterator[Calling]:
    arrays = {name: x for name, x in sample.items() if x.ndim > 1}
    states = frozenset(
        name for name in list(arrays)[1:] if is_state(name) and arrays[name].ndim == 3
    )
    steps = next(iter(arrays.values())).shape[1] if arrays else None
    timed = [name for name, x in arrays.items() if x.shape[1] == steps]
    bundles: Any = (
        [None] if set(sample) <= set(base.arguments) else ["spread", "tuple", "dict", "packed"]
    )
    turnings = dict.fromkeys([states, states.union(timed), states.union(timed[:1])])
    masks = [False, True] if any(x.dtype == bool for x in sample.values()) else [False]
    lengths = [False] if on_cpu else [False, True]
    for rows, turned, bundle, numeric, moved in product(
        [None, 1], turnings, bundles, masks, lengths
    ):
        way = replace(base, turned=turned, bundle=bundle, rows=rows)
        yield replace(way, numeric_masks=numeric, lengths_on_device=moved)
