"""Any of RecBole's general models, or a user's own, as a `Recommender`."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.utils import InputType, ModelType
from scipy import sparse
from torch import Tensor

from dataset_prep.errors import InputError
from recbole_multitap.config.loop import LoopSettings, Shortcuts
from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.data.dataset import Dataset, Domain
from recbole_multitap.data.query import Query
from recbole_multitap.evaluation.ranking import Scorer, VectorScorer
from recbole_multitap.host.compat import removed_names
from recbole_multitap.host.config import recbole_config
from recbole_multitap.host.dataset import DomainDataset
from recbole_multitap.host.finding import users_model
from recbole_multitap.host.models import BY_USER, begin_scoring, general_model, score_all_items
from recbole_multitap.host.state import restore, snapshot
from recbole_multitap.models.base import Recommender, State
from recbole_multitap.models.config import ModelConfig
from recbole_multitap.models.layers.sparse import cosines
from recbole_multitap.models.recbole.definition import DIGEST, Definition
from recbole_multitap.models.recbole.lightgcn import LightGCN
from recbole_multitap.runtime.seeding import seeded
from recbole_multitap.training.batches import Batches
from recbole_multitap.training.stage import Stage
from recbole_multitap.training.trainer import Trainer

log = logging.getLogger("multitap")

# What ItemKNN, SLIMElastic and ADMMSLIM call their matrices between items.
_ITEM_WEIGHTS = ("w", "item_similarity")
_FOR_LIGHTGCN = {*LoopSettings.model_fields, *Shortcuts.model_fields, "embedding_size", "n_layers"}


class Adapter(Recommender):
    """Trains the class with our loop, and serves the users whom it was trained on in the target.

    Attributes:
        module: The instance of the class, once `build` has run.
        dataset: What that was built on.
    """

    has_id_weights = True
    reads_history = False
    module: Any
    dataset: Any

    def __init__(self, settings: TrainingSettings) -> None:
        self.definition = Definition.of(settings.model)
        self.Config = self.definition.config_class
        super().__init__(settings)
        self._scorer: Scorer | None = None

    def module_class(self) -> Any:
        name = self.definition.model
        if self.definition.is_users:
            return users_model(name)
        return LightGCN if name == "LightGCN" else general_model(name)

    def values(self) -> dict[str, Any]:
        """What the class finds in its config, over RecBole's defaults."""
        run = self.settings.model_dump(exclude={"model", "options"}, exclude_none=True)
        return self.definition.defaults | run | self.config.options()

    def build(self, data: Dataset, device: torch.device) -> Self:
        """Make the untrained module. One seed gives one module, whatever its constructor draws."""
        self.data, module_class, values = data, self.module_class(), self.values()
        if "input_type" not in dir(module_class) and not values.get("loss_type"):
            raise InputError(f"Give {self.settings.model} an input_type: POINTWISE or PAIRWISE.")
        with seeded(self.settings.seed, "build"), removed_names():
            config = recbole_config(module_class, values, device)
            self.dataset = self._dataset(config)
            try:
                self.module = module_class(config, self.dataset).to(device)
            except AssertionError as error:
                reason = str(error).strip() or "one of its own checks failed"
                raise InputError(f"{self.settings.model} refuses its settings: {reason}") from error
        return self

    def _dataset(self, config: Any) -> Any:
        return DomainDataset(config, self.data.target)

    def fit(self, data: Dataset, trainer: Trainer) -> Self:
        with trainer.timing("target"):
            self.build(data, trainer.device)
        if self.module_class().type != ModelType.TRADITIONAL:
            trainer.fit(self.stage("target"))
        return self

    def stage(self, name: str, exact_rows: int | None = None) -> Stage:
        """The built module's training, under `name`. `exact_rows` is as for `Batches`."""
        batches = Batches(
            self.data.target,
            self.config,
            pointwise=self.dataset.config["MODEL_INPUT_TYPE"] == InputType.POINTWISE,
            by_user=isinstance(self.module, BY_USER),
            exact_rows=exact_rows,
        )

        def epoch(random: np.random.Generator, device: torch.device) -> Iterator[Interaction]:
            return (Interaction(self.dataset.to_host(b)) for b in batches.epoch(random, device))

        return Stage(
            name=name,
            model=self.module,
            trained=self.module,
            domain=self.data.target,
            loop=self.config,
            inputs=[self.settings.model, self.version, self.config.options()],
            batches=epoch,
            scorer=self.scorer,
            prunable=True,
        )

    def scorer(self) -> Scorer:
        """Scores by our users' numbers, with the weights that the module has now."""
        begin_scoring(self.module)
        return lambda users: score_all_items(self.module, self.dataset.places[users])

    def covers(self, query: Query) -> np.ndarray:
        return self.data.target.active[self.data.numbers(query.user_ids)]

    def score_all(self, query: Query) -> Tensor:
        if self._scorer is None:
            self._scorer = self.scorer()
        return self._scorer(torch.from_numpy(self.data.numbers(query.user_ids)))

    def similarity(self, items: np.ndarray) -> Tensor | None:
        """By its weights between items if it has those, or else by its items' embeddings."""
        target = self.data.target
        for name in _ITEM_WEIGHTS:
            weights = getattr(self.module, name, None)
            if getattr(weights, "shape", None) == (target.n_items, target.n_items):
                rows = sparse.csr_array(
                    weights if sparse.issparse(weights) else np.asarray(weights)
                )
                found = torch.from_numpy(rows[items].toarray()).float()
                return found.masked_fill_(found <= 0, -torch.inf)
        # RecBole-CDR numbers the target's items first.
        embeddings = [
            layer.weight[: target.n_items]
            for name, layer in self.module.named_modules()
            if isinstance(layer, torch.nn.Embedding)
            and layer.num_embeddings >= target.n_items
            and "item" in name
            and "source" not in name
        ]
        return (
            cosines(torch.cat(embeddings, 1), items, target.popularity > 0) if embeddings else None
        )

    def state(self) -> State:
        return {"weights": snapshot(self.module)}

    def load(self, data: Dataset, state: State) -> Self:
        if self.config.options().get(DIGEST) != self.definition.digest:
            log.warning(
                "The code of %s has changed since this run, so its lists may differ from those "
                "that result.json measured.",
                self.settings.model,
            )
        self.build(data, torch.device("cpu"))
        self._before_weights()
        restore(self.module, state["weights"])
        return self

    def _before_weights(self) -> None:
        """Bring the new module to where its trained weights fit it."""


class VectorAdapter(Adapter):
    """For BPR, NGCF and LightGCN, whose scores are inner products of vectors."""

    @classmethod
    def lightgcn_for(cls, settings: TrainingSettings, config: ModelConfig, **changes: Any) -> Self:
        """The LightGCN that pretrains the model of `settings`, with the loop, width and depth of
        that model's `config` but for `changes`."""
        options = config.model_dump(include=_FOR_LIGHTGCN) | changes
        return cls(settings.model_copy(update={"model": "LightGCN", "options": options}))

    def train(self, domain: Domain, trainer: Trainer, name: str, *, is_final: bool) -> str:
        """Train on `domain` as the stage `name`, which `is_final` unless it pretrains another
        model. Returns the stage's key."""
        with trainer.timing(name):
            self.build(Dataset(domain, {}), trainer.device)
        stage = self.stage(name, self.config.exact_rows)
        # MultiTAP's runs share it, and it is slow.
        reusable = isinstance(self.module, LightGCN)
        return trainer.fit(
            replace(stage, bfloat16=self.config.bfloat16, reusable=reusable, prunable=is_final)
        )

    @torch.no_grad()
    def scorer(self) -> VectorScorer:
        begin_scoring(self.module)
        with removed_names():
            users, items = self.module.vectors()
        return VectorScorer(users[self.dataset.places], items)
