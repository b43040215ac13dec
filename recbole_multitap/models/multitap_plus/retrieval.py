"""A few hundred candidates for each user from pruned features, without reading every item."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_multitap.data.lookup import padded, values_at
from recbole_multitap.models.layers.index import VectorIndex
from recbole_multitap.models.layers.sparse import unit_rows
from recbole_multitap.models.multitap_plus.factors import Features, Matrix, Product
from recbole_multitap.models.multitap_plus.feature_table import Feature
from recbole_multitap.models.multitap_plus.features import FeatureExtractor
from recbole_multitap.models.multitap_plus.pruning import PrunedProduct, top_of_rows, top_product

# How many candidates each way of finding them gives.
BY_VOTES, BY_WORDS, BY_GROUP, BY_TITLE, BY_TREND = 128, 48, 32, 32, 80
# Of a history's words, brands or categories, those that weigh most.
_SEARCH_TERMS = 24
# Titles are searched by the axes along which they differ most, which come last.
_SEARCH_AXES = 64
# In the cosine's units, what a factor of e in an item's trend is worth.
_TREND_IN_TITLES = 0.08


class PrunedFeatures:
    """The pair features of some of the users of `features`, ready for any items.

    Attributes:
        profiles: For each feature, the users' rows before its product `of_items`. With no such
            product they are the feature itself.
    """

    def __init__(self, features: Features, users: slice) -> None:
        self.profiles: list[Matrix] = []
        self._places: dict[Product | None, list[int]] = defaultdict(list)
        # Several features start with the same steps.
        reached: dict[tuple[object, ...], Matrix] = {}
        for place, feature in enumerate(features.pair):
            steps = list(feature.steps)
            last = steps.pop() if steps and steps[-1].of_items else None
            key: tuple[object, ...] = (id(feature.profiles),)
            rows = reached[key] = reached[key] if key in reached else feature.profiles[users]
            for number, step in enumerate(steps, 1):
                key = (*key, step)
                is_last = number == len(steps)
                rows = reached[key] = (
                    reached[key] if key in reached else step.pruned.spread(rows, is_last)
                )
            self.profiles.append(rows)
            self._places[last].append(place)

    def at(self, items: np.ndarray) -> Tensor:
        """[features, items, users], for `items` [users, items]."""
        values = torch.empty(len(self.profiles), *items.shape)
        for last, places in self._places.items():
            profiles = [self.profiles[place] for place in places]
            if last is None:
                values[places] = torch.from_numpy(np.stack([values_at(p, items) for p in profiles]))
            else:
                values[places] = last.pruned.at(profiles, items)
        return values.transpose(1, 2)


class Retriever:
    """Joins what other users vote for, what resembles a history, and what sells now.

    Args:
        extractor: Of the moment.
        is_offered: [items], true for those that may be retrieved.
        prior: [items], each one's score for a user of whom nothing is known.
    """

    def __init__(
        self, extractor: FeatureExtractor, is_offered: np.ndarray, prior: np.ndarray
    ) -> None:
        target, self._is_offered = extractor.target, is_offered
        self._table: Sequence[Feature] = extractor.table["pair"]
        self._without = extractor.without
        offered = np.flatnonzero(is_offered)
        self._trending = offered[np.argsort(-prior[offered], kind="stable")[:BY_TREND]]
        prior = (prior - prior[offered].max()).clip(-20, 0).astype("f4")
        weights = sparse.diags_array(np.exp(prior / 2) * is_offered)
        groups = {
            "brand": target.content.brands,
            "familiarity": target.levels.item_slots("familiarity"),
        }
        self._by_content = {
            name: PrunedProduct(weights @ matrix)
            for name, matrix in (groups | {"words": target.content.words}).items()
        }
        vectors = np.column_stack([_leading(target.content.vectors), _TREND_IN_TITLES * prior])
        self._titles = VectorIndex(torch.from_numpy(vectors), is_offered)

    def __call__(self, features: PrunedFeatures, owned: sparse.csr_array) -> np.ndarray:
        """[users, candidates], with no item twice and none that is `owned`. Item 0 pads."""
        named: dict[str, list[Matrix]] = defaultdict(list)
        votes = []
        for feature, profile in zip(self._table, features.profiles, strict=True):
            if feature.is_on(self._without):
                named[feature.name].append(profile)
                votes += [profile] * feature.retrieves

        def matches(*names: str) -> list[sparse.csr_array]:
            return [
                self._by_content[name].spread(_weightiest(named[name]), is_last=True)
                for name in names
                if named[name]
            ]

        found = [
            self._top(votes, owned, BY_VOTES),
            self._top(matches("words"), owned, BY_WORDS),
            self._top(matches("brand", "familiarity"), owned, BY_GROUP),
            np.broadcast_to(self._trending, (owned.shape[0], len(self._trending))),
        ]
        if named["title_profile"]:
            titles = _leading(np.sum(named["title_profile"] + named["recent_title_profile"], 0))
            queries = torch.from_numpy(np.column_stack([titles, np.ones(len(titles))])).float()
            found.append(self._titles.top(queries, BY_TITLE)[0])
        items = np.hstack(found)
        items = np.sort(items * (self._is_offered[items] & (values_at(owned, items) == 0)))
        items[:, 1:][items[:, 1:] == items[:, :-1]] = 0
        return items

    def _top(
        self, parts: Sequence[sparse.csr_array], owned: sparse.csr_array, count: int
    ) -> np.ndarray:
        """Each user's `count` items with the greatest sum over `parts`, which all weigh alike."""
        rows, n_users = sparse.vstack([*parts, owned], format="csr", dtype="f4"), owned.shape[0]
        rows.data *= self._is_offered[rows.indices]
        weights = (rows @ np.ones(rows.shape[1], "f4")).clip(min=1e-9) ** -1
        weights[-n_users:] = -1e6
        users = np.arange(len(weights)) % n_users
        total = sparse.csr_array((weights, (users, np.arange(len(weights)))))
        top = top_product(total, rows, count)
        return padded(top, top.indices, count)


def _leading(titles: np.ndarray) -> np.ndarray:
    return unit_rows(titles[:, -_SEARCH_AXES:])


def _weightiest(profiles: Sequence[sparse.csr_array]) -> sparse.csr_array:
    return top_of_rows(sum(profiles[1:], profiles[0]), _SEARCH_TERMS)
