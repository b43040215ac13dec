"""All that the domains' interactions say, at one moment, of any user and each target item."""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from dataset_prep.personas.database import CATEGORY_CRITERIA, ITEM_CRITERIA
from recbole_multitap.data.dataset import Dataset, Domain
from recbole_multitap.data.history import Clock, History
from recbole_multitap.data.query import Query
from recbole_multitap.models.layers.sparse import unit_rows, weighted_columns
from recbole_multitap.models.multitap_plus.collaborative import Collaborative
from recbole_multitap.models.multitap_plus.content import Content
from recbole_multitap.models.multitap_plus.demand import demand_features
from recbole_multitap.models.multitap_plus.factors import (
    Features,
    PairFeature,
    Product,
)
from recbole_multitap.models.multitap_plus.feature_table import HALF_LIVES, VERSION, feature_table
from recbole_multitap.models.multitap_plus.graph import Graph
from recbole_multitap.models.multitap_plus.levels import ByCategory, Levels
from recbole_multitap.models.multitap_plus.repeats import Repeats

# In the units of `Clock`.
TREND_HALF_LIFE = 1 / 4
FADING = 1 / 8
_YOUNGEST = 0.02


def _fade(age: np.ndarray) -> np.ndarray:
    """Slower than a half-life, so that a long-idle user's last interactions still count."""
    return 1 / (1 + age / FADING)


class DomainStatistics:
    """What all users' interactions in `domain` say, by `clock`, of the items that `content` has."""

    def __init__(self, domain: Domain, content: Content, clock: Clock) -> None:
        self.domain, self.content, self.levels = domain, content, Levels(domain)
        self.history = history = clock.history(domain)
        self.repeats = Repeats(history) if domain.repeats else None
        distinct = self.distinct(history)
        self.recent, buyers = distinct.matrix(_fade(distinct.age)), domain.matrix.sum(0).clip(min=1)
        self.rarity = buyers**-0.25
        # How active an item's users are. Heavy and casual users choose apart.
        activity = np.log1p(self.recent.sum(1))
        self.audience = domain.matrix.T @ activity / buyers
        ages = history.ages_by("item").agg(["max", "min"])
        self.first_age, self.last_age = ages.reindex(range(domain.n_items), fill_value=0).T.values

    def distinct(self, history: History) -> History:
        """A taste is in which items someone chose. How often is for `Repeats`."""
        return history.latest if self.domain.repeats else history

    def mean_of_buyers(self, values: np.ndarray) -> np.ndarray:
        """[items]: the mean of the `values` of each one's users, drawn towards that of all."""
        buyers = self.domain.matrix.sum(0)
        totals = self.domain.matrix.T @ values
        return (totals + totals.sum() / buyers.sum()) / (buyers + 1)

    def recent_items(self, history: History) -> sparse.csr_array:
        """[users, items], where a user's latest weighs 1."""
        history = self.distinct(history)
        return history.matrix(_fade(history.age_for_user))

    def profiles(
        self, history: History, recent: sparse.csr_array
    ) -> dict[str, np.ndarray | sparse.csr_array]:
        """The users' side of each pair feature that every domain has, from their `history` and
        its `recent_items`."""
        plain = self.distinct(history).matrix()
        recent_tastes = unit_rows(weighted_columns(recent, self.rarity))
        return {
            "title_profile": unit_rows(plain @ self.content.vectors),
            "recent_title_profile": unit_rows(recent @ self.content.vectors),
            "words": unit_rows(recent @ self.content.words),
            "brand": unit_rows(recent) @ self.content.brands,
            "neighbour_votes": unit_rows(weighted_columns(plain, self.rarity)),
            "recent_neighbour_votes": recent_tastes,
            "neighbour_brand_votes": recent_tastes,
        }

    def user_features(self, history: History, levels: ByCategory) -> dict[str, np.ndarray]:
        """Of the users of `history`, whose `levels` are by category."""
        n_users, visits, history = history.shape[0], history.visits, self.distinct(history)
        users, items = history.users, history.items
        counts, recency = np.bincount(users, minlength=n_users), _fade(history.age_for_user)
        shares = recency / np.bincount(users, recency)[users]
        when_chosen = (self.first_age[items] - history.age).clip(min=0)
        return {
            "absent": counts == 0,
            "interactions": np.log1p(counts),
            "activity": np.log1p(3 * np.bincount(users, _fade(history.age), n_users)),
            "idle": np.log(np.where(counts > 0, history.idle, 1) + _YOUNGEST),
            "visits": np.log1p(visits),
            "novelty": np.bincount(users, shares * np.log(when_chosen + _YOUNGEST), n_users),
            "mainstream": np.bincount(
                users, shares * np.log1p(self.domain.popularity[items]), n_users
            ),
            "audience": np.bincount(users, shares * self.audience[items], n_users),
        } | self.levels.overall(levels, n_users)

    def item_features(self) -> dict[str, np.ndarray]:
        history, content, counts = self.history, self.content, self.domain.popularity
        is_sold = counts > 0
        trend = history.trend(TREND_HALF_LIFE)
        launch = trend * 0.5 ** (self.first_age / TREND_HALF_LIFE)

        def rest_of_brand(values: np.ndarray) -> np.ndarray:
            return np.log1p((content.brands @ (content.brands.T @ values) - values).clip(min=0))

        # An unsold item takes the second value, that of one interaction of the median age, so its
        # content decides. Only training windows with unsold items on offer can move `unsold`.
        from_own_interactions = {
            "interactions": (np.log1p(3 * counts), np.log1p(3)),
            "first_age": (np.log(self.first_age + _YOUNGEST), np.log(1 + _YOUNGEST)),
            "last_age": (np.log(self.last_age + _YOUNGEST), np.log(1 + _YOUNGEST)),
            "audience": (self.audience, self.audience[is_sold].mean()),
        } | {
            f"trend_{life:g}": (np.log1p(3 * history.trend(life)), np.log1p(3 * 0.5 ** (1 / life)))
            for life in HALF_LIVES
        }
        from_own_interactions |= {
            name: (values, values[is_sold].mean())
            for name, values in demand_features(self.distinct(history)).items()
        }
        bins = {name: self.levels.items[f"{name}_bin"] for name in ITEM_CRITERIA}
        return {
            **{name: np.where(is_sold, *values) for name, values in from_own_interactions.items()},
            **{name: (level - 2).fillna(0).to_numpy() for name, level in bins.items()},
            "unsold": ~is_sold,
            "titled": content.vectors.any(1),
            "drift": content.vectors @ unit_rows((launch.astype("f4") @ content.vectors)[None])[0],
            "brand_trend": rest_of_brand(trend),
            "brand_launch": rest_of_brand(launch),
        }


class FeatureExtractor:
    """Gives any query's `Features`.

    Args:
        data: The interactions that are known at the moment.
        content: By role, for each domain that is read.
        clock: Set to that moment.
        without: The parts that are left out.
        version: Of the feature table.
        collaborative: That of `data`, if it was stored.
        pruning: Whether the features will be pruned.
    """

    def __init__(
        self,
        data: Dataset,
        content: Mapping[str, Content],
        clock: Clock,
        without: Collection[str] = (),
        version: int = VERSION,
        collaborative: Collaborative | None = None,
        pruning: bool = False,
    ) -> None:
        domains = {role: data.domains[role] for role in content}
        if "time" in without and version > 1:
            # Many features of other parts weigh by age. With no moment, every age is 0.
            clock = Clock(np.nan, 1)
        self._clock, self.table, self.without = clock, feature_table(domains, version), without
        self.statistics = {
            role: DomainStatistics(domain, content[role], clock) for role, domain in domains.items()
        }
        self.target = self.statistics["target"]
        self.collaborative = collaborative or Collaborative.of(
            [found.distinct(found.history) for found in self.statistics.values()]
        )
        self.pruning = pruning
        self._to_target = {
            role: data.to_target(domain)
            for role, domain in domains.items()
            if domain.same_items or (role == "target" and domain.repeats)
        }

    @cached_property
    def _graph(self) -> Graph:
        matrices = {role: found.domain.matrix for role, found in self.statistics.items()}
        return Graph(matrices, self.collaborative, self.pruning)

    @cached_property
    def item_features(self) -> Tensor:
        """`Features.item`."""
        target = self.target
        values = {"target": target.item_features()}
        values["target"] |= target.repeats.item_features() if target.repeats else {}
        for role, source in self.statistics.items():
            if source is target:
                continue
            by_brand = source.content.brands.T @ source.history.trend(TREND_HALF_LIFE)
            values[role] = {"brand_trend": np.log1p(target.content.brands @ by_brand)}
            activity = np.log1p(source.domain.matrix.sum(1))
            values[role]["audience"] = target.mean_of_buyers(activity)
            for life in HALF_LIVES if role in self._to_target else ():
                trend = source.history.trend(life) @ self._to_target[role]
                values[role][f"trend_{life:g}"] = np.log1p(3 * trend)
        return self._stacked("item", values)

    @cached_property
    def _steps(self) -> dict[str, dict[str, list[Product]]]:
        """From a user's profile in any domain to the target's items. A user's neighbours are
        those who share items with them: for a source, their doppelgangers in the target."""
        target, content = self.target, self.target.content
        of_items = (content.vectors, content.words, content.brands)
        titles, words, brands = (Product(matrix, of_items=True) for matrix in of_items)
        votes, recent_votes = Product(target.domain.matrix.T), Product(target.recent.T)
        brand_votes = Product((target.recent @ content.brands).T)
        steps = {}
        for role, found in self.statistics.items():
            neighbours = Product(unit_rows(weighted_columns(found.domain.matrix, found.rarity)))
            recent_neighbours = Product(found.recent)
            steps[role] = {
                "title_profile": [titles],
                "recent_title_profile": [titles],
                "words": [words],
                "brand": [brands],
                "neighbour_votes": [neighbours, votes],
                "recent_neighbour_votes": [recent_neighbours, recent_votes],
                "neighbour_brand_votes": [recent_neighbours, brand_votes, brands],
            }
        for name in CATEGORY_CRITERIA:
            steps["target"][name] = [Product(target.levels.item_slots(name), of_items=True)]
        return steps

    def __call__(self, query: Query) -> Features:
        profiles, user, recent = {}, {}, {}
        for role, found in self.statistics.items():
            history = self._clock.history_in(query, found.domain)
            levels = found.levels.by_category(history.interactions)
            recent[role] = found.recent_items(history)
            profiles[role] = found.profiles(history, recent[role])
            user[role] = found.user_features(history, levels)
            if found is self.target:
                for name in CATEGORY_CRITERIA:
                    profiles[role][name] = found.levels.user_slots(levels, name, len(query))
            if found.repeats and role in self._to_target:
                own = found.repeats.pair_features(history)
                profiles[role] |= {name: m @ self._to_target[role] for name, m in own.items()}
                user[role] |= found.repeats.user_features(history)
        by_role = self._graph(recent)
        for role, steps in self._steps.items():
            by_role[role] |= {
                n: PairFeature(p, steps.get(n, ())) for n, p in profiles[role].items()
            }
        pair = [by_role[feature.domain][feature.name] for feature in self.table["pair"]]
        return Features(pair, self._stacked("user", user), self.item_features)

    def _stacked(self, kind: str, values: Mapping[str, Mapping[str, np.ndarray]]) -> Tensor:
        found = [values[feature.domain][feature.name] for feature in self.table[kind]]
        # Each user's or item's features lie together, which makes picking some of them quick.
        return torch.from_numpy(np.stack(found, 1, dtype="f4")).T
