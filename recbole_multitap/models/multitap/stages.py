"""Multi-TAP's stages: LightGCN on each domain, source training, then target training."""

from typing import Any

import torch

from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.data.dataset import Dataset, Domain
from recbole_multitap.evaluation.ranking import VectorScorer
from recbole_multitap.host.compat import removed_names
from recbole_multitap.host.config import recbole_config
from recbole_multitap.models.multitap.config import TRANSFER_SETTINGS, MultiTAPConfig
from recbole_multitap.models.multitap.network import DomainNetwork
from recbole_multitap.models.multitap.recbole_model import MultiTAPModule
from recbole_multitap.models.recbole.adapter import VectorAdapter
from recbole_multitap.runtime.seeding import seeded
from recbole_multitap.training.batches import Batches
from recbole_multitap.training.stage import Stage
from recbole_multitap.training.trainer import Trainer


class Stages:
    """Builds the `module` for `data` on `device`, and trains it as `settings` say."""

    def __init__(self, settings: TrainingSettings, data: Dataset, device: torch.device) -> None:
        self._settings, self._data = settings, data
        self._config = MultiTAPConfig.model_validate(settings.options)
        values = settings.model_dump(include={"seed", "exact_users"}) | self._config.options()
        with seeded(settings.seed, "build"), removed_names():
            config = recbole_config(MultiTAPModule, values, device)
            self.module = MultiTAPModule(config, data).to(device)

    def pretrain(self, trainer: Trainer) -> list[str]:
        """Give each domain's network LightGCN's vectors, and return those stages' keys."""
        return [
            self._pretrain(self.module.networks[role], domain, f"lightgcn_{role}", trainer)
            for role, domain in self._data.domains.items()
        ]

    def _pretrain(self, network: DomainNetwork, domain: Domain, name: str, trainer: Trainer) -> str:
        changes = self._config.pretrain.model_dump(exclude_none=True)
        lightgcn = VectorAdapter.lightgcn_for(self._settings, self._config, **changes)
        key = lightgcn.train(domain, trainer, name, is_final=False)
        trained = lightgcn.scorer()
        network.user_ids, network.item_ids = trained.users[: self.module.n_users], trained.items
        return key

    def train(self, trainer: Trainer, version: int) -> None:
        """Run all stages of that `version` of the model."""
        config, data, module = self._config, self._data, self.module
        pretrained = self.pretrain(trainer)
        common: list[Any] = [version, module.n_users, config.model_dump(exclude=TRANSFER_SETTINGS)]
        if config.use_titles:
            # A source's titles are on the target's axes.
            common += [data.target.key, data.target.titles and data.target.titles.key]
        transfer = config.model_dump(include=TRANSFER_SETTINGS)
        sources: list[str] = []
        for (role, domain), key in zip(data.domains.items(), pretrained, strict=True):
            assert domain.personas is not None
            module.set_phase(role.upper())
            is_target = role == "target"
            epochs = config.phase_epochs("TARGET" if is_target else "SOURCE")
            inputs = [*sources, transfer] if is_target else [*common, role]
            stage = Stage(
                name=role,
                model=module,
                trained=module.network,
                domain=domain,
                loop=config.model_copy(update={"epochs": epochs}),
                inputs=[*inputs, key, domain.personas.key, domain.titles and domain.titles.key],
                batches=Batches(domain, config, overlapping=data.overlapping).epoch,
                scorer=self.scorer,
                bfloat16=config.bfloat16,
                stream=role.upper(),
                reusable=not is_target,
                prunable=is_target,
            )
            sources.append(trainer.fit(stage))

    def scorer(self) -> VectorScorer:
        """Scores in the domain of the module's phase."""
        return VectorScorer(*self.module.eval().vectors())
