"""All that training changes in a module, with what RecBole's models leave out of `state_dict`."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

_LOOSE_STATE = ("update", "Lt_history", "Lt_count")


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """A copy of the state of `module`, on the CPU."""
    loose = {
        name: torch.as_tensor(vars(module)[name]) for name in _LOOSE_STATE if name in vars(module)
    }
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in (module.state_dict() | loose).items()
    }


def restore(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Give `module` the `state` of a `snapshot`, in place."""
    loose = [name for name in _LOOSE_STATE if name in vars(module)]
    module.load_state_dict({name: tensor for name, tensor in state.items() if name not in loose})
    for name in loose:
        held = vars(module)[name]
        setattr(
            module,
            name,
            state[name].to(held, copy=True) if isinstance(held, Tensor) else state[name].item(),
        )
