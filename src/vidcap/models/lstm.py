"""An LSTM layer's recurrence over packed sentences, with its gradient written out.

Autograd would add up the recurrent weight's gradient step by step. Here it is one product over all steps, and
whatever does not depend on the step before stays outside the loop. Gates are ordered output, input, forget, new.
"""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor


def cell(gates: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """One step: (n, 4 * width) gates, which are activated in place, and the last memory -> output and memory."""
    width = memory.shape[1]
    gates[:, : 3 * width].sigmoid_()
    gates[:, 3 * width :].tanh_()
    output, admit, forget, new = gates.split(width, dim=1)
    memory = torch.addcmul(forget * memory, admit, new)
    return output * memory.tanh(), memory


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, sizes: list[int]) -> Tensor:
        exact = torch.promote_types(inputs.dtype, torch.float32)  # only the products run in low precision
        gates = inputs.to(exact, copy=True)
        output = memory = gates.new_zeros(sizes[0], weight.shape[1])
        outputs, memories, earlier_outputs, earlier_memories = [], [], [], []
        for step, step_gates in enumerate(gates.split(sizes)):
            earlier_memories.append(memory[: sizes[step]])
            if step:
                earlier_outputs.append(output[: sizes[step]].to(inputs.dtype))
                step_gates += earlier_outputs[-1] @ weight.T
            output, memory = cell(step_gates, earlier_memories[-1])
            outputs.append(output)
            memories.append(memory)
        before = torch.cat([inputs.new_zeros(0, weight.shape[1]), *earlier_outputs])
        context.save_for_backward(gates, weight, torch.cat(memories), torch.cat(earlier_memories), before)
        context.sizes = sizes
        return torch.cat(outputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        gates, weight, memories, earlier_memories, earlier_outputs = context.saved_tensors
        sizes, width = context.sizes, weight.shape[1]
        output, admit, forget, new = gates.split(width, dim=1)
        squashed = memories.tanh()
        into_memory = output * (1 - squashed.square())
        # The slope of each gate's input: against the step's output for the first gate, its memory for the rest.
        slopes = torch.addcmul(gates, gates, gates, value=-1).view(-1, 4, width)
        slopes[:, 0] *= squashed
        slopes[:, 1] *= new
        slopes[:, 2] *= earlier_memories
        slopes[:, 3] = admit * (1 - new.square())

        d_gates = torch.empty_like(gates, dtype=weight.dtype)
        d_outputs = gradients[0].to(gates.dtype, copy=True)
        d_memories = gates.new_zeros(sizes[0], width)
        starts = [0, *accumulate(sizes)]
        for step in reversed(range(len(sizes))):
            here = slice(starts[step], starts[step + 1])
            d_memory = d_memories[: sizes[step]].addcmul_(d_outputs[here], into_memory[here])
            slopes[here, 0] *= d_outputs[here]
            slopes[here, 1:] *= d_memory[:, None]
            d_gates[here] = slopes[here].flatten(1)
            d_memory *= forget[here]
            if step:
                d_outputs[starts[step - 1] : starts[step - 1] + sizes[step]] += d_gates[here] @ weight
        return d_gates, d_gates[sizes[0] :].T @ earlier_outputs, None


def recur(inputs: Tensor, weight: Tensor, sizes: list[int]) -> Tensor:
    """(tokens, 4 * width) input gates -> (tokens, width). Tokens go step by step; step i has `sizes[i]` sentences."""
    outputs: Tensor = _Recurrence.apply(inputs, weight.to(inputs.dtype), sizes)
    return outputs
