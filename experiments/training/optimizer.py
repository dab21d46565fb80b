"""One update of the weights, with no host sync, so that a CUDA graph can hold it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from uniaug_gpu.experiments.training.config import RunConfig

_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


class Optimizer:
    """A fused AdamW or SGD, with loss scaling, weight decay and clipping. Set `rate` in place."""

    def __init__(self, model: nn.Module, config: RunConfig, scale_loss: bool) -> None:
        self._named = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._all = list(self._named.values())
        norms = [module for module in model.modules() if isinstance(module, _NORMS)]
        exempt = {id(p) for norm in norms for p in norm.parameters() if not config.decay_norms}
        spared = [p for p in self._all if id(p) in exempt]
        self._decayed: list[Tensor] = [p for p in self._all if id(p) not in exempt]
        device, decay = self._all[0].device, config.weight_decay or 0.0
        self.rate = torch.zeros((), device=device)
        self._clip, self._l2 = config.clip, decay if config.optimizer == "sgd" else 0.0
        self._scaler = torch.amp.GradScaler(device.type, enabled=scale_loss)
        self._inner: torch.optim.Optimizer
        if config.optimizer == "sgd":
            self._inner = torch.optim.SGD(self._all, self.rate, 0.9, nesterov=True, fused=True)
            moments = ["momentum_buffer"]
        else:
            groups: Any = [{"params": self._decayed}, {"params": spared, "weight_decay": 0.0}]
            self._inner = torch.optim.AdamW(groups, self.rate, weight_decay=decay, fused=True)
            moments = ["exp_avg", "exp_avg_sq"]
        # Made now, since fused SGD leaves its momentum unwritten when fp16 skips the first step.
        # A checkpoint is copied into them, so it loads whatever its device and memory format.
        for parameter in self._all:
            state = self._inner.state[parameter]
            state.update({name: torch.zeros_like(parameter) for name in moments})
            if config.optimizer == "adamw":
                state["step"] = torch.zeros((), device=device)

    def update(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()
        if self._l2 or self._clip:
            self._scaler.unscale_(self._inner)
        used = [p for p in self._decayed if p.grad is not None] if self._l2 else []
        if used:  # before clipping, as if it were a term of the loss
            gradients: Any = [parameter.grad for parameter in used]
            with torch.no_grad():
                torch._foreach_add_(gradients, used, alpha=self._l2)
        if self._clip:
            nn.utils.clip_grad_norm_(self._all, self._clip, foreach=True)
        # A fused step is the same either way, but torch warns whenever the flag is untrue.
        for group in self._inner.param_groups if loss.is_cuda else ():
            group["capturable"] = torch.cuda.is_current_stream_capturing()
        self._scaler.step(self._inner)
        self._scaler.update()
        self._inner.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        moments = {name: dict(self._inner.state[p]) for name, p in self._named.items()}
        return {"moments": moments, "scaler": self._scaler.state_dict()}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        for name, parameter in self._named.items():
            for key, tensor in self._inner.state[parameter].items():
                tensor.copy_(stored["moments"][name][key])
        if stored["scaler"]:
            self._scaler.load_state_dict(stored["scaler"])
