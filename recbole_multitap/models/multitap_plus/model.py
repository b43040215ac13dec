"""MultiTAPPlus as a `Recommender`."""

import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from dataset_prep.errors import InputError
from dataset_prep.personas.database import CATEGORY_CRITERIA
from dataset_prep.personas.template import write_personas
from dataset_prep.store.files import fingerprint
from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.data.dataset import Dataset
from recbole_multitap.data.history import Clock
from recbole_multitap.data.query import Query
from recbole_multitap.evaluation.ranking import Shortlist
from recbole_multitap.host.state import restore, snapshot
from recbole_multitap.models.base import Recommender, State
from recbole_multitap.models.layers.sparse import unit_rows
from recbole_multitap.models.multitap_plus import windows
from recbole_multitap.models.multitap_plus.collaborative import Collaborative
from recbole_multitap.models.multitap_plus.config import PENALTIES, PlusConfig
from recbole_multitap.models.multitap_plus.content import Content
from recbole_multitap.models.multitap_plus.examples import join, sample_examples
from recbole_multitap.models.multitap_plus.factors import RETRIEVED
from recbole_multitap.models.multitap_plus.feature_table import VERSION, feature_table
from recbole_multitap.models.multitap_plus.features import FeatureExtractor
from recbole_multitap.models.multitap_plus.network import HIDDEN, Network
from recbole_multitap.models.multitap_plus.retrieval import PrunedFeatures, Retriever
from recbole_multitap.models.multitap_plus.terms import Terms
from recbole_multitap.models.multitap_plus.training import train_network
from recbole_multitap.runtime.memory import reusing_memory
from recbole_multitap.runtime.seeding import seeded
from recbole_multitap.training.trainer import Trainer

# A stored network that reads the first table is one member with 32 hidden units and no retriever.
_FIRST_SHAPE = (1, 32, False)
# Past either, exact features for every item take several times as long as pruned ones.
MOST_UNPRUNED_ITEMS, MOST_UNPRUNED_INTERACTIONS = 40_000, 2_000_000
_PAIRS_A_PART = 2**18


class MultiTAPPlus(Recommender):
    """It has no weight for any user or item, so it scores anyone from their histories."""

    Config = PlusConfig
    version = 2

    def __init__(self, settings: TrainingSettings) -> None:
        super().__init__(settings)
        self._terms: dict[str, Terms] = {}
        self._weights: Mapping[str, Tensor] = {}
        self._table_version = VERSION

    def build(self, data: Dataset) -> None:
        """Make the `network`, once. Its inputs depend on the kinds of domain that `data` has."""
        if "network" in vars(self):
            return
        with seeded(self.settings.seed, "build"):
            table = feature_table(data.select(self.config.roles), self._table_version)
            shape = _FIRST_SHAPE if self._table_version == 1 else (len(PENALTIES), HIDDEN, True)
            self.network = Network(table, self.config.without, *shape)
        if self._weights:
            restore(self.network, self._weights)

    def update(self, data: Dataset) -> Self:
        domains = data.select(self.config.roles)
        self._terms = {role: Terms.of(d, self._terms.get(role)) for role, d in domains.items()}
        contents = Content.of(list(domains.values()), list(self._terms.values()))
        return self._serve(data, dict(zip(domains, contents, strict=True)))

    def _serve(
        self, data: Dataset, content: dict[str, Content], stored: Collaborative | None = None
    ) -> Self:
        self.build(data)
        self.data, self._content, self._stored = data, content, stored
        for name in ("_extractor", "_retriever", "_for_a_visitor"):
            vars(self).pop(name, None)
        return self

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        """Made when it is first needed, so that it is not held beside a training window's."""
        return self._extractor_at(self.data, Clock.of(self.data.target), self._stored)

    def _extractor_at(
        self, data: Dataset, clock: Clock, stored: Collaborative | None = None
    ) -> FeatureExtractor:
        without, version = self.config.without, self._table_version
        return FeatureExtractor(
            data, self._content, clock, without, version, stored, self.retrieves
        )

    def choose_pruning(self, data: Dataset) -> Self:
        """Settle the setting `pruning` by the size of `data`, unless it is given."""
        count = sum(len(domain.interactions) for domain in data.select(self.config.roles).values())
        is_large = data.target.n_items > MOST_UNPRUNED_ITEMS or count > MOST_UNPRUNED_INTERACTIONS
        if self.config.pruning is None:
            self.config = self.config.model_copy(update={"pruning": is_large})
        return self

    def fit(self, data: Dataset, trainer: Trainer) -> Self:
        split = trainer.validation
        validation = split.target.part("valid")
        validation = validation[split.evaluated[validation["user"]]]
        kind = self.config.windows or windows.window_kind(data.target, validation)
        domains = data.select(self.config.roles).values()
        self.chosen = {"windows": kind, "pruning": self.choose_pruning(data).retrieves}
        self.settings = self.settings.with_options(self.chosen)
        with trainer.timing("examples"):
            self.update(data)
        inputs = [self.version, self.settings.seed, self.chosen, self.config.without]
        inputs += [
            (d.content_key, d.titles and d.titles.key, d.same_items, d.repeats) for d in domains
        ]
        # Who overlaps decides the cold windows, whichever domains are read.
        inputs += [fingerprint(data.overlapping.tolist()) if kind == "cold" else None]
        examples = trainer.reuse("examples", inputs, partial(self._examples, kind))
        if not examples:
            raise InputError(
                f"The training interactions of {data.target.name} cannot be divided into earlier "
                "ones and later ones with the same items, which MultiTAPPlus learns from. Give it "
                "more, set windows to per_user, or choose --model=TextKNN."
            )
        self.network.to(trainer.device)
        popularity = "interactions" if "time" in self.config.without else "trend_0.125"
        table = feature_table(data.select(self.config.roles))
        prior = [feature.name for feature in table["item"]].index(popularity)
        train_network(self.network, examples, prior, self.config, trainer, data.target, inputs)
        return self

    def _examples(self, kind: str) -> dict[str, Tensor]:
        with seeded(self.settings.seed, "examples") as random, reusing_memory():
            examples = join(
                sample_examples(window, self._extractor_at(window.data, window.clock), random)
                for window in windows.training_windows(self.data, kind, random)
            )
            order = random.permutation(examples["weight"].shape[-1] if examples else 0)
            return {name: tensor[..., order] for name, tensor in examples.items()}

    def covers(self, query: Query) -> np.ndarray:
        return np.any(list(map(query.has_history, self.data.select(self.config.roles).values())), 0)

    @property
    def retrieves(self) -> bool:
        return bool(self.config.pruning)

    @cached_property
    def _retriever(self) -> Retriever:
        prior = self.network.item_prior(self._extractor.item_features)
        return Retriever(self._extractor, self.data.candidates, prior.numpy())

    def _owned(self, query: Query) -> sparse.csr_array:
        return query.matrix(self.data.target) * (not self.data.target.repeats)

    def shortlist(self, query: Query, items: np.ndarray | None = None) -> Shortlist:
        features, owned = self._extractor(query), self._owned(query)

        def ranked(block: np.ndarray) -> Shortlist:
            users = slice(block[0], block[-1] + 1)
            pruned = PrunedFeatures(features, users)
            own = self._retriever(pruned, owned[users]) if items is None else items[users]
            # The features of all that is asked for could be too large to hold.
            parts = map(np.array, np.array_split(own, math.ceil(own.size / _PAIRS_A_PART), 1))
            scores = [features.scores_at(self.network, users, p, pruned.at(p)) for p in parts]
            return own, torch.cat(scores, 1).numpy()

        found, scores = zip(*map(ranked, features.blocks(np.arange(len(query)), True)), strict=True)
        return np.vstack(found), np.vstack(scores)

    def score_all(self, query: Query) -> Tensor:
        n_items = self.data.target.n_items
        if self.retrieves:
            return self.score(query, torch.arange(n_items))
        features = self._extractor(query)
        if not self.network.retrieves or n_items <= RETRIEVED:
            return features.scores(self.network, np.arange(len(query)))
        return features.two_stage_scores(self.network, self.data.candidates, self._owned(query))

    def score(self, query: Query, items: Tensor | None = None) -> Tensor:
        """Given `items`, the network scores each of them, retrieved or not."""
        if items is None:
            return self.score_all(query)
        if self.retrieves:
            shared = np.broadcast_to(items.numpy(), (len(query), len(items)))
            return torch.from_numpy(self.shortlist(query, shared)[1])
        return self._extractor(query).scores(self.network, np.arange(len(query)), items)

    def popular_scores(self) -> Tensor | None:
        return None if self._table_version == 1 else self._for_a_visitor

    @cached_property
    def _for_a_visitor(self) -> Tensor:
        # The padding has no history.
        return self.score_all(Query.of(self.data, np.array([0])))[0]

    def similarity(self, items: np.ndarray) -> Tensor:
        """The mean of three cosines: of title embeddings, of title words, and of buyers."""
        content, buyers = self._content["target"], unit_rows(self.data.target.matrix.T.tocsr())
        total = content.vectors[items] @ content.vectors.T
        for rows in (content.words, buyers):
            total += (rows[items] @ rows.T).toarray()
        return torch.from_numpy(np.where(total != 0, total / 3, -np.inf))

    def load_weights(self, state: State) -> Self:
        self._weights = state["weights"]
        self._table_version = int(state["features"]["version"]) if "features" in state else 1
        roles = (name.removesuffix("_terms") for name in state if name.endswith("_terms"))
        self._terms = {role: Terms.from_tensors(state[f"{role}_terms"]) for role in roles}
        return self

    def state(self) -> State:
        content = {f"{role}_content": found.tensors() for role, found in self._content.items()}
        terms = {f"{role}_terms": found.tensors() for role, found in self._terms.items()}
        collaborative = self._extractor.collaborative.tensors()
        others = {"collaborative": collaborative, "weights": snapshot(self.network)}
        return (
            content | terms | others | {"features": {"version": torch.tensor(self._table_version)}}
        )

    def load(self, data: Dataset, state: State) -> Self:
        self.load_weights(state)
        roles = data.select(self.config.roles)
        content = {role: Content.from_tensors(state[f"{role}_content"]) for role in roles}
        is_stored = "collaborative" in state
        stored = Collaborative.from_tensors(state["collaborative"]) if is_stored else None
        return self._serve(data, content, stored)

    @torch.no_grad()
    def profiles(self, query: Query) -> dict[str, pd.DataFrame]:
        profiles = {}
        for found in self._extractor.statistics.values():
            entries = found.levels.entries(query.history[found.domain.name])
            personas = list(map(write_personas, entries.values()))
            columns = {"levels": list(entries.values()), "personas": personas, "writer": "template"}
            profiles[found.domain.name] = pd.DataFrame(columns, pd.Index(entries, int))
        own = profiles[self.data.target.name]
        users = self._extractor(query).user[:, None, own.index.to_numpy(copy=True)]
        users = self.network.standardisers["user"](users.to(self.network.output.weight.device))
        weights = self.network.attention(users)[:, 0].T.tolist()
        own["attention"] = [dict(zip(CATEGORY_CRITERIA, row, strict=True)) for row in weights]
        return {
            name: table.set_axis(query.user_ids[table.index]) for name, table in profiles.items()
        }
