"""Multi-TAP's stages: LightGCN on each domain, source training, then target training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from recbole_multitap.baselines import lightgcn
from recbole_multitap.data import Domain, Pair
from recbole_multitap.history import history_means
from recbole_multitap.model.multitap import MultiTAP, in_blocks
from recbole_multitap.model.network import DomainNetwork
from recbole_multitap.recipe import PairRecipe
from recbole_multitap.settings import TrainingSettings
from recbole_multitap.training.trainer import Stage, Trainer

_TRANSFER_SETTINGS = {"transfer_weight", "temperature", "doppelganger", "transfer"}


@dataclass(frozen=True)
class MultiTAPRecipe(PairRecipe):
    def train(self, pair: Pair, settings: TrainingSettings, trainer: Trainer) -> MultiTAP:
        model = self.build(pair, settings, trainer.device)
        source_key = pretrain(model.source, pair.source, "lightgcn_source", settings, trainer)
        target_key = pretrain(model.target, pair.target, "lightgcn_target", settings, trainer)
        values = self.values(settings)
        transfer = {name: values.pop(name) for name in _TRANSFER_SETTINGS}
        inputs: list[Any] = [values]
        for phase, domain, own_inputs in (
            ("SOURCE", pair.source, [source_key]),
            ("TARGET", pair.target, [target_key, transfer]),
        ):
            assert domain.personas is not None
            model.set_phase(phase)
            stage = Stage(
                name=phase.lower(),
                model=model,
                trained=model.network,
                domain=domain,
                settings=settings.model_copy(update={"epochs": settings.phase_epochs(phase)}),
                inputs=[*inputs, *own_inputs, domain.personas.key],
                stream=phase,
                reusable=phase == "SOURCE",
            )
            inputs = [trainer.fit(stage)]
        return model

    def source_features(self, model: MultiTAP, pair: Pair) -> np.ndarray:
        """h_u in the source, and the mean id vector of the user's items there."""
        model.eval()
        personas = in_blocks(model.source.persona_encoder, len(pair.source.users), model.device)
        items = history_means(pair.source, model.source.item_ids.cpu().numpy())
        return np.hstack([personas.cpu().numpy(), items])

    def profiles(self, model: MultiTAP, pair: Pair) -> dict[str, pd.DataFrame]:
        def of(network: DomainNetwork, domain: Domain) -> pd.DataFrame:
            assert domain.personas is not None
            attend, texts = network.persona_encoder.attend, domain.personas.texts
            weights = in_blocks(attend, len(domain.users), model.device)
            rows = weights.cpu().numpy()[domain.users.get_indexer(texts.index)].tolist()
            criteria = domain.personas.criteria
            return texts.assign(attention=[dict(zip(criteria, row, strict=True)) for row in rows])

        return {"source": of(model.source, pair.source), "target": of(model.target, pair.target)}


def pretrain(
    network: DomainNetwork, domain: Domain, name: str, settings: TrainingSettings, trainer: Trainer
) -> str:
    """Give `network` LightGCN's vectors for the domain, and return the key of that stage."""
    changes = {"reg_weight": None, "dropout_prob": None} | settings.pretrain.model_dump(
        exclude_none=True
    )
    model, key = lightgcn.RECIPE.train_on_target(
        Pair(domain, domain), settings.model_copy(update=changes), trainer, name
    )
    with torch.no_grad():
        # With no layers they are LightGCN's own parameters, which would go on learning.
        network.user_ids, network.item_ids = (vectors.detach() for vectors in model.vectors())
    return key


RECIPE = MultiTAPRecipe(
    MultiTAP,
    defaults={"reg_weight": 1e-3, "dropout_prob": 0.1},
    reads=(
        "ffn_size",
        "aggregation",
        "masked_criteria",
        "exact_users",
        "bfloat16",
        *_TRANSFER_SETTINGS,
    ),
)
