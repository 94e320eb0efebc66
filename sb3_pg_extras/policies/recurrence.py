"""Running a recurrence over sequences, with gradients through time."""

from collections.abc import Callable
from typing import Any

import torch as th
from torch import nn

from sb3_pg_extras.maths.lstm import LstmPass
from sb3_pg_extras.maths.sequences import Sequences, pack_by_time
from sb3_pg_extras.policies.spaces import Observations, map_leaves, take

#: From a batch of inputs and states, one row a sequence, to the outputs and the next states.
StepFunction = Callable[[Observations, th.Tensor], tuple[th.Tensor, th.Tensor]]


def unroll(
    step: StepFunction, inputs: Observations, sequences: Sequences, like: th.Tensor
) -> tuple[th.Tensor, th.Tensor]:
    """The output and the next state at each row, for any step function.

    :param like: a tensor with the state's precision and device
    """
    packing, results = pack_by_time(sequences), []
    state = th.as_tensor(sequences.states[packing.longest_first]).to(like)
    # The backward pass of a slice fills a tensor as large as the whole, which would be quadratic. A split's does not.
    by_time = map_leaves(lambda values: values[packing.rows].split(packing.sizes), inputs)
    for time, size in enumerate(packing.sizes):
        output, state = step(take(by_time, time), state[:size])
        results.append((output, state))
    outputs, states = (th.cat(parts)[packing.places] for parts in zip(*results, strict=True))
    return outputs, states


def lstm_step(lstm: nn.LSTM, inputs: th.Tensor, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """One step. A row of the state is every layer's h, and then every layer's c."""
    parts, hiddens, cells = state.split(lstm.hidden_size, dim=1), [], []
    for layer in range(lstm.num_layers):
        inputs, cell = th.lstm_cell(inputs, parts[layer :: lstm.num_layers], *_weights(lstm, layer))
        hiddens.append(inputs)
        cells.append(cell)
    return inputs, th.cat(hiddens + cells, dim=1)


def unroll_lstm(lstm: nn.LSTM, inputs: th.Tensor, sequences: Sequences) -> tuple[th.Tensor, th.Tensor]:
    """:func:`unroll` of :func:`lstm_step`. On the CPU it takes a layer at a time, in closed form."""
    if not inputs.is_cpu:
        return unroll(lambda rows, state: lstm_step(lstm, rows, state), inputs, sequences, inputs)
    packing, passes = pack_by_time(sequences), []
    starts = th.as_tensor(sequences.states[packing.longest_first]).to(inputs).split(lstm.hidden_size, dim=1)
    rows, places = th.as_tensor(packing.rows), th.as_tensor(packing.places)
    outputs = inputs.index_select(0, rows)
    for layer in range(lstm.num_layers):
        from_inputs, from_hidden, *biases = _weights(lstm, layer)
        gates = nn.functional.linear(outputs, from_inputs, biases[0] + biases[1] if biases else None)
        arrays = (each.numpy(force=True) for each in (gates, from_hidden, *starts[layer :: lstm.num_layers]))
        passes.append(LstmPass(*arrays, packing.sizes))  # type: ignore[call-arg, arg-type]
        outputs = _Layer.apply(gates, from_hidden, passes[-1])
    states = [each.hidden for each in passes] + [each.cell for each in passes]
    return outputs.index_select(0, places), th.cat(list(map(th.from_numpy, states)), dim=1).index_select(0, places)


def _weights(lstm: nn.LSTM, layer: int) -> list[th.Tensor]:
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: 4 if lstm.bias else 2]
    return [getattr(lstm, f"{name}_l{layer}") for name in names]


class _Layer(th.autograd.Function):
    """Puts an :class:`LstmPass` that has been made into torch's graph."""

    @staticmethod
    def forward(ctx: Any, gates: th.Tensor, weight: th.Tensor, lstm_pass: LstmPass) -> th.Tensor:
        ctx.lstm_pass = lstm_pass
        return th.from_numpy(lstm_pass.hidden)

    @staticmethod
    def backward(ctx: Any, gradient: th.Tensor) -> tuple[th.Tensor | None, ...]:
        return *_Pulled.apply(gradient, ctx.lstm_pass), None


class _Pulled(th.autograd.Function):
    """The backward pass. It is linear in the gradient that it is given, and its own backward pass is forward mode.

    That is all of the second derivative that a Fisher product needs, since the KL's gradient is 0 where it is taken.
    """

    @staticmethod
    def forward(ctx: Any, gradient: th.Tensor, lstm_pass: LstmPass) -> tuple[th.Tensor, ...]:
        ctx.lstm_pass = lstm_pass
        return tuple(map(th.from_numpy, lstm_pass.pull(gradient.numpy(force=True))))

    @staticmethod
    def backward(ctx: Any, *changes: th.Tensor) -> tuple[th.Tensor, None]:
        return th.from_numpy(ctx.lstm_pass.push(*(change.numpy(force=True) for change in changes))), None
