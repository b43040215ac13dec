"""A RecBole `Config` that holds what it is given and touches nothing else."""

import re
from copy import deepcopy
from typing import Any

import torch
import yaml
from recbole.config import Config


class _Loader(yaml.SafeLoader):
    """For RecBole's default files, which write floats as `1e-5`."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


class Contained:
    """Mixed into a config class, in place of the methods that reach outside it."""

    final_config_dict: dict[str, Any]

    def compatibility_settings(self) -> None:
        """RecBole's patches numpy for good, and fails on numpy 2."""

    def _build_yaml_loader(self) -> type[yaml.SafeLoader]:
        """RecBole's alters PyYAML's shared loader."""
        return _Loader

    def _load_cmd_line(self) -> dict[str, Any]:
        """RecBole's lets `sys.argv` override everything."""
        return {}

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        """RecBole's passes every string through `eval`."""
        return config_dict

    def _init_device(self) -> None:
        """RecBole's ignores `use_gpu` and overwrites CUDA_VISIBLE_DEVICES."""
        self.final_config_dict.update(single_spec=True, local_rank=0)


class _Config(Contained, Config):
    pass


def recbole_config(model_class: type, values: dict[str, Any], device: torch.device) -> Config:
    """`values` over RecBole's defaults for the model."""
    # RecBole fills its defaults into the blocks that it is given.
    own = deepcopy(values)
    # The dataset's name is fixed, because RecBole gives some names settings and paths of their own.
    return _Config(model_class, "multitap", config_dict=own | {"device": device})
