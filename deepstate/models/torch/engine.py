"""Run a copy of a module, with its recurrent layers watched or their results put in for them."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from deepstate.models.devices import switched, torch_without_tf32
from deepstate.models.generic.engine import Batch, Recurrence, Result, Run
from deepstate.models.generic.outputs import find_scores
from deepstate.models.inputs import Array
from deepstate.models.recurrent.network import Cell, Dense
from deepstate.models.torch.calling import (
    Head,
    find_calling,
    linear_calls,
    private_copy,
    to_tensors,
)

_KINDS: Any = {nn.LSTM: "lstm", nn.GRU: "gru", nn.RNN: "rnn"}


class TorchEngine:
    def __init__(self, module: nn.Module, head: Head | None, device: str, sample: Batch) -> None:
        self.device = device
        self._module = private_copy(module).eval().to(torch_device(device))
        with self._inference():
            self.calling, self.squashed = find_calling(self._module, sample, head)
        self.rows = self.calling.rows
        self.loops = _loops(self._module)
        self._recurrent = {
            part: _Layers(part, kind)
            for part in self._module.modules()
            for kind in _KINDS
            if isinstance(part, kind) and type(part).forward is kind.forward
        }

    def scores(self, batch: Batch) -> Array:
        with self._inference():
            return _array(self.calling(self._module, to_tensors(batch, self._module)))

    def run(self, batch: Batch) -> Run:
        scores, recurrences, calls = self._watch(batch)
        read = [x for _, x in calls if find_scores([x.shape], len(scores), None) is not None]
        features = _array(read[0 if recurrences else -1]).reshape(len(scores), -1) if read else None
        return Run(scores, features, recurrences)

    def rerun(self, batch: Batch, results: dict[int, Result]) -> Array:
        count = 0

        def forward(layers: _Layers, input: Any, hx: Any = None) -> Any:
            nonlocal count
            first, count = count, count + layers.module.num_layers
            if first not in results:
                return layers.own(input, hx)
            return layers.recall(input, [results[number] for number in range(first, count)])

        with self._replacing(forward):
            return self.scores(batch)

    def weights(self, batch: Batch) -> tuple[Array | None, list[Dense]]:
        tables = [x.weight for x in self._module.modules() if isinstance(x, nn.Embedding)]
        denses = [
            Dense(_array(layer.weight).T, None if layer.bias is None else _array(layer.bias))
            for layer, _ in self._watch(batch)[2]
        ]
        return _array(tables[0]) if len(tables) == 1 else None, denses

    def _watch(self, batch: Batch) -> tuple[Array, list[Recurrence], list[Any]]:
        """The scores, the recurrent layers' work, and the linear calls behind the last of them."""
        recurrences: list[Recurrence] = []

        def forward(layers: _Layers, input: Any, hx: Any = None) -> Any:
            output = layers.record(input, hx, recurrences)
            calls.clear()
            return output

        with linear_calls(self._module) as calls, self._replacing(forward):
            return self.scores(batch), recurrences, calls

    @contextmanager
    def _replacing(self, forward: Any) -> Iterator[None]:
        def either(layers: _Layers, input: Any, hx: Any = None) -> Any:
            batched = isinstance(input, PackedSequence) or input.ndim == 3
            return forward(layers, input, hx) if batched else layers.own(input, hx)

        for part, layers in self._recurrent.items():
            part.forward = partial(either, layers)
        try:
            yield
        finally:
            for part in self._recurrent:
                del part.forward

    @contextmanager
    def _inference(self) -> Iterator[None]:
        # Some modules draw their first state at random. They get the same draw at each call.
        state = torch.get_rng_state()
        torch.default_generator.manual_seed(0)
        try:
            exact = nullcontext() if self.device == "cpu" else switched("torch", torch_without_tf32)
            with torch.no_grad(), exact:
                yield
        finally:
            torch.set_rng_state(state)


class _Layers:
    """An nn.LSTM, nn.GRU or nn.RNN taken apart, since a stack shows only its top layer's steps."""

    def __init__(self, module: nn.RNNBase, kind: Any) -> None:
        self.module, self._kind = module, kind
        self.own = partial(kind.forward, module)
        self._sides = ["", "_reverse"][: 1 + module.bidirectional]
        self._singles: dict[int, tuple[nn.RNNBase, list[Cell]]] = {}

    def record(self, input: Any, hx: Any, recurrences: list[Recurrence]) -> Any:
        """Do the module's work, and add each layer's share of it to `recurrences`."""
        sides, lasts = len(self._sides), []
        x, lengths = self._time_first(input)
        for number in range(self.module.num_layers):
            single, cells = self._single(number)
            first = [part[number * sides : (number + 1) * sides] for part in _parts(hx)]
            input, last = single(input, self._joined(first) if first else None)
            y, _ = self._time_first(input)
            h, c = self._arrays(_parts(last))
            first_h, first_c = self._arrays(first) if first else (None, None)
            result = Result(x, y.reshape(*y.shape[:2], sides, -1), h, c)
            recurrences.append(Recurrence(cells, result, lengths, first_h, first_c))
            lasts.append(_parts(last))
            x = y
        if lengths is None:  # What the head does in place must not reach the record.
            input = input.clone()
        return input, self._joined([torch.cat(parts) for parts in zip(*lasts, strict=True)])

    def recall(self, input: Any, results: list[Result]) -> Any:
        """What the module returns if its layers give these results."""
        packed = isinstance(input, PackedSequence)
        like = input.data if packed else input
        x = torch.from_numpy(results[0].x[[0, -1]]).to(like)
        y = torch.tensor(results[-1].y).to(like).flatten(2)
        if packed:
            sizes, order = input.batch_sizes, input.sorted_indices
            if order is not None:
                x, y = x[:, order], y[:, order]
            ends = [(like[: sizes[0]], x[0]), (like[-sizes[-1] :], x[1, : sizes[-1]])]
            real = torch.arange(y.shape[1]) < sizes[:, None]
            output = PackedSequence(y[real.to(y.device)], *input[1:])
        else:
            given = like.transpose(0, 1) if self.module.batch_first else like
            ends = [(given[0], x[0]), (given[-1], x[1])]
            output = y.transpose(0, 1) if self.module.batch_first else y
        # A module that sorts its rows may order them anew when they are cut.
        if any(((now - then).abs() * (then != 0)).max() > 1e-4 for now, then in ends):
            raise ValueError("the layer's input has changed")
        lasts = [[r.h for r in results], [r.c for r in results if r.c is not None]]
        states = [torch.from_numpy(np.concatenate(parts)).to(like) for parts in lasts if parts]
        return output, self._joined(states)

    def _arrays(self, state: list[Tensor]) -> tuple[Array, Array | None]:
        """Its output and, for an LSTM, its cell state."""
        return _array(state[0]), _array(state[1]) if self._kind is nn.LSTM else None

    def _joined(self, parts: list[Tensor]) -> Any:
        return tuple(parts) if self._kind is nn.LSTM else parts[0]

    def _time_first(self, value: Any) -> tuple[Array, Array | None]:
        if isinstance(value, PackedSequence):
            padded, lengths = pad_packed_sequence(value)
            return _array(padded), lengths.numpy()
        return _array(value.transpose(0, 1) if self.module.batch_first else value), None

    def _single(self, number: int) -> tuple[nn.RNNBase, list[Cell]]:
        if number not in self._singles:
            module = self.module
            names = ["bias", "batch_first", "bidirectional"]
            names += {nn.LSTM: ["proj_size"], nn.RNN: ["nonlinearity"]}.get(self._kind, [])
            weight = getattr(module, f"weight_ih_l{number}")
            settings = {name: getattr(module, name) for name in names}
            single = self._kind(weight.shape[1], module.hidden_size, device="meta", **settings)
            weights = {
                name: getattr(module, name.replace("_l0", f"_l{number}")).detach().clone()
                for name in single.state_dict()
            }
            single.load_state_dict(weights, assign=True)
            self._singles[number] = single.eval(), [self._cell(weights, s) for s in self._sides]
        return self._singles[number]

    def _cell(self, weights: dict[str, Tensor], side: str) -> Cell:
        def gates(name: str) -> Any:
            value = weights.get(f"{name}_l0{side}")
            if value is not None and self._kind is nn.GRU:
                reset, update, candidate = value.chunk(3)
                value = torch.cat([update, reset, candidate])
            return None if value is None else _array(value).T

        return Cell(
            _KINDS[self._kind],
            gates("weight_ih"),
            gates("weight_hh"),
            gates("bias_ih"),
            gates("bias_hh"),
            backwards=bool(side),
            activation=getattr(self.module, "nonlinearity", "tanh"),
        )


def torch_device(device: str) -> str:
    return device.replace("gpu", "cuda")


def _loops(module: nn.Module) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        graph = str(module.inlined_graph)
        return any(f"aten::{name}" in graph for name in _KINDS.values())
    return any(
        isinstance(part, nn.RNNCellBase)
        or (
            isinstance(part, nn.RNNBase)
            and all(type(part).forward is not x.forward for x in _KINDS)
        )
        for part in module.modules()
    )


def _parts(state: Any) -> list[Tensor]:
    return [] if state is None else [state] if isinstance(state, Tensor) else list(state)


def _array(tensor: Tensor) -> Array:
    array: Array = tensor.detach().float().cpu().numpy()
    return array
