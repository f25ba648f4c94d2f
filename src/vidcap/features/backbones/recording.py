"""Record the torch operations of a network's pass, and repeat them without the library that built the network."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

from vidcap.storage import replacing

Forward = Callable[[Tensor], Tensor]
Step = tuple[str, list[Any], dict[str, Any], list[int]]  # an operator, its arguments, and its results' numbers


class _Unrecordable(Exception):
    """The pass does something that a list of operations cannot repeat."""


def record(forward: Forward, example: Tensor, weights: Mapping[str, Tensor], path: Path) -> None:
    """Store a recording for inputs like `example`, unless it fails to give the network's very values on another."""
    with suppress(_Unrecordable), replacing(path) as draft:
        with _Recorder(example) as recorder:
            result = recorder.number(forward(example))
        layouts, own = {}, dict[str, Tensor]()
        for number, constant in recorder.constants.items():
            # Nearly all are among the weights, and are stored only by name.
            name = _name_among(weights, tensor := constant.detach().cpu())
            own |= {} if name else {str(number): tensor.clone(memory_format=torch.contiguous_format)}
            # torch chooses some kernels by `requires_grad`, even where no gradient is taken.
            layout = [constant.stride(), constant.dtype, constant.device, constant.requires_grad]
            layouts[number] = [name, *_encoded(layout, recorder.number)]
        draft.write_bytes(save(own, {"recording": json.dumps([recorder.steps, layouts, result])}))
        noise = torch.empty_like(example).normal_(generator=torch.Generator(example.device))
        if not torch.equal(Recording(draft, weights)(noise), forward(noise)):
            raise _Unrecordable


class Recording:
    """Tensors are known by number. The input is 0."""

    @torch.inference_mode(False)
    def __init__(self, path: Path, weights: Mapping[str, Tensor]) -> None:
        self._constants: dict[int, Tensor] = {}
        with safe_open(path, "pt") as file:
            self._steps, layouts, self._result = json.loads(file.metadata()["recording"])
            for number, layout in layouts.items():
                name, stride, dtype, device, trained = _decoded(layout, {})
                values = weights[name] if name else file.get_tensor(number)
                constant = torch.empty_strided(values.shape, stride, dtype=dtype, device=device).copy_(values)
                self._constants[int(number)] = constant.requires_grad_(trained)

    def __call__(self, input: Tensor) -> Tensor:
        tensors = {0: input, **self._constants}
        for (operator, arguments, keywords, numbers), spent in zip(self._steps, self._spent, strict=True):
            results = attrgetter(operator)(torch.ops.aten)(
                *_decoded(arguments, tensors), **{name: _decoded(value, tensors) for name, value in keywords.items()}
            )
            tensors.update(zip(numbers, _listed(results), strict=True))
            for number in spent:
                del tensors[number]
        return tensors[self._result]

    @cached_property
    def _spent(self) -> list[list[int]]:
        """For each step, the tensors that no later step reads."""
        last = {
            number: index
            for index, (_, arguments, keywords, results) in enumerate(self._steps)
            for number in (*_numbers([arguments, *keywords.values()]), *results)
        }
        spent: list[list[int]] = [[] for _ in self._steps]
        for number, index in last.items():
            spent[index] += [number] * (number != self._result)
        return spent


class _Recorder(TorchDispatchMode):
    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.constants: dict[int, Tensor] = {}
        self._known, self._next = WeakTensorKeyDictionary({example: 0}), count(1)

    def number(self, tensor: Tensor) -> int:
        if tensor not in self._known:
            if 0 in tensor.stride() and tensor.numel() > 1:
                raise _Unrecordable
            self._known[tensor] = number = next(self._next)
            self.constants[number] = tensor
        return int(self._known[tensor])

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        arguments = _encoded(args, self.number)
        keywords = {name: _encoded(value, self.number) for name, value in (kwargs or {}).items()}
        results = operator(*args, **(kwargs or {}))
        # A plain number among the results could steer the library's code.
        if operator.namespace != "aten" or not all(isinstance(result, Tensor) for result in _listed(results)):
            raise _Unrecordable
        for result in _listed(results):
            self._known[result] = next(self._next)
        self.steps.append((operator.__name__, arguments, keywords, [self._known[each] for each in _listed(results)]))
        return results


def _listed(results: Any) -> Any:
    return results if isinstance(results, list | tuple) else [results]


def _encoded(value: Any, number: Callable[[Tensor], int]) -> Any:
    if isinstance(value, list | tuple):
        return [_encoded(item, number) for item in value]
    if isinstance(value, Tensor):
        return {"tensor": number(value)}
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return {"device": str(value)}
    if isinstance(value, int | float | str | None):
        return value
    raise _Unrecordable


def _decoded(value: Any, tensors: Mapping[int, Tensor]) -> Any:
    match value:
        case list():
            return [_decoded(item, tensors) for item in value]
        case {"tensor": number}:
            return tensors[number]
        case {"torch": name}:
            return getattr(torch, name)
        case {"device": name}:
            return torch.device(name)
    return value


def _numbers(value: Any) -> Iterator[int]:
    if isinstance(value, list):
        for item in value:
            yield from _numbers(item)
    elif isinstance(value, dict) and "tensor" in value:
        yield value["tensor"]


def _name_among(weights: Mapping[str, Tensor], tensor: Tensor) -> str | None:
    corner = (slice(0, 2),) * tensor.dim()  # which spares converting most of those of the same shape
    for name, weight in weights.items():
        if weight.shape == tensor.shape and all(
            torch.equal(weight[part].to(tensor.dtype), tensor[part]) for part in (corner, ...)
        ):
            return name
    return None
