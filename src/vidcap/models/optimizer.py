"""AdamW and RMSprop, each as one pass of torch's fused Adam kernel.

torch.optim has no fused RMSprop, and its classes import the compiler, which takes as long as importing torch.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from vidcap.recipes.settings import Training

_DECAY, _EPSILON = 0.999, 1e-8  # of the mean squared gradient; added to its root
_LONG_AGO = 1e6  # steps, after which Adam's correction for the start is none


class Optimizer:
    def __init__(self, parameters: Sequence[Tensor], settings: Training) -> None:
        self._parameters, self._settings = list(parameters), settings
        self._adam = settings.optimizer == "adamw"
        self._steps = torch.tensor(0.0 if self._adam else _LONG_AGO, device=parameters[0].device)
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._means = [torch.zeros_like(parameter) for parameter in parameters if self._adam]

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        """RMSprop is Adam without momentum, so its mean gradient is the gradient itself."""
        settings = self._settings
        for gradient in gradients if settings.gradient_clip else ():
            gradient.clamp_(-settings.gradient_clip, settings.gradient_clip)
        self._steps += 1
        (torch._fused_adamw_ if self._adam else torch._fused_adam_)(
            self._parameters,
            gradients,
            self._means or gradients,
            self._squares,
            [],
            [self._steps] * len(gradients),
            lr=settings.rate,
            beta1=0.9 if self._adam else 0.0,
            beta2=_DECAY,
            weight_decay=settings.weight_decay,
            eps=_EPSILON,
            amsgrad=False,
            maximize=False,
        )

    def state_dict(self) -> dict[str, Tensor]:
        return {str(index): tensor for index, tensor in enumerate([self._steps, *self._squares, *self._means])}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
