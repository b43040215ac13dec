"""Multi-TAP as a `Recommender`. Once trained it is its vectors, and serves without RecBole."""

from typing import Self

import pandas as pd

from recbole_multitap.data.dataset import Dataset, Domain
from recbole_multitap.data.query import Query
from recbole_multitap.host.state import snapshot
from recbole_multitap.models.base import State
from recbole_multitap.models.layers.fold_in import FoldIn
from recbole_multitap.models.multitap.config import MultiTAPConfig
from recbole_multitap.models.multitap.network import DomainNetwork, in_blocks
from recbole_multitap.models.vectors import IdVectorModel
from recbole_multitap.training.trainer import Trainer


class MultiTAP(IdVectorModel):
    """The model of "Multi-TAP: Multi-criteria Target Adaptive Persona Modeling for Cross-Domain
    Recommendation". A source-only user is served by their source persona h_u and items."""

    Config = MultiTAPConfig
    version = 2

    def fit(self, data: Dataset, trainer: Trainer) -> Self:
        # Only now, since RecBole takes seconds to import.
        from recbole_multitap.models.multitap.stages import Stages

        stages = Stages(self.settings, data, trainer.device)
        stages.train(trainer, self.version)
        self.module, trained = stages.module, stages.scorer()
        evidence = []
        for role, domain in data.select(["source"]).items():
            source = self.module.networks[role].eval()
            personas = in_blocks(source.persona_encoder, domain.n_users, trainer.device)
            evidence.append(FoldIn(domain, source.item_ids.cpu(), personas.cpu()))
        return self.keep_vectors(data, trained.users, trained.items, *evidence)

    def state(self) -> State:
        # RecBole-CDR's entry point gives its own model these weights.
        return {**super().state(), "weights": snapshot(self.module)}

    def profiles(self, query: Query) -> dict[str, pd.DataFrame]:
        def of(network: DomainNetwork, domain: Domain) -> pd.DataFrame:
            assert domain.personas is not None
            texts = domain.personas.texts[domain.personas.texts.index.isin(query.user_ids)]
            weights = in_blocks(network.persona_encoder.attend, domain.n_users, self.module.device)
            rows = weights.cpu().numpy()[self.data.numbers(texts.index)].tolist()
            criteria = domain.personas.criteria
            return texts.assign(attention=[dict(zip(criteria, row, strict=True)) for row in rows])

        return {d.name: of(self.module.networks[role], d) for role, d in self.data.domains.items()}
