"""BPR, NGCF and LightGCN. Once trained they are their vectors, and serve without RecBole."""

from typing import Self

from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.data.dataset import Dataset
from recbole_multitap.models.recbole.definition import Definition
from recbole_multitap.models.vectors import IdVectorModel
from recbole_multitap.training.trainer import Trainer


class EmbeddingModel(IdVectorModel):
    def __init__(self, settings: TrainingSettings) -> None:
        self.Config = Definition.of(settings.model).config_class
        super().__init__(settings)

    def fit(self, data: Dataset, trainer: Trainer) -> Self:
        # Only now, since RecBole takes seconds to import.
        from recbole_multitap.models.recbole.adapter import VectorAdapter

        adapter = VectorAdapter(self.settings)
        adapter.train(data.target, trainer, "target", is_final=True)
        trained = adapter.scorer()
        return self.keep_vectors(data, trained.users, trained.items)
