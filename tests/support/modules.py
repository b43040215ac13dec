"""Untrained modules and their batches, as the models' stages make them."""

import torch

from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.models.multitap.config import MultiTAPConfig
from recbole_multitap.models.multitap.stages import Stages
from recbole_multitap.models.recbole.adapter import VectorAdapter
from recbole_multitap.training.batches import Batches

CPU = torch.device("cpu")


def multitap(**options):
    return TrainingSettings(model="MultiTAP", options=options)


def build(settings, data, device=CPU):
    """The module, the part of it that the target stage trains, and the maker of its batches."""
    if settings.model == "MultiTAP":
        module = Stages(settings, data, device).module
        config = MultiTAPConfig(**settings.options)
        return (
            module,
            module.target,
            Batches(data.target, config, overlapping=data.overlapping).epoch,
        )
    adapter = VectorAdapter(settings).build(data, device)
    stage = adapter.stage("target", adapter.config.exact_rows)
    return stage.model, stage.trained, stage.batches
