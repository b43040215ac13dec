"""All of a split in memory: the `Dataset`, and what is held out from it."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from dataset_prep.config.preparation import roles
from dataset_prep.store.files import fingerprint
from recbole_multitap.data.dataset import Dataset, Domain, interaction_matrix
from recbole_multitap.data.query import Query

OVERLAPPING, TARGET_ONLY, SOURCE_ONLY = "overlapping", "target_only", "source_only"
# An item that was rated too low is the user's own too. A late one is in the future of any test.
LOW_RATED = {"train": "low_rated_early", "test": "low_rated_late"}
_COLUMNS = ["user", "item", "timestamp", "rating"]


def _places(interactions: pd.DataFrame, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `users` in `interactions` that are in their order, and whose each is."""
    numbers = interactions["user"].to_numpy()
    # With another type, the whole column would be converted.
    asked = np.asarray(users, numbers.dtype)
    starts = numbers.searchsorted(asked)
    lengths = numbers.searchsorted(asked, "right") - starts
    places = np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
    return places, np.repeat(np.arange(len(users)), lengths)


@dataclass(frozen=True)
class DomainSplit:
    """One domain with all its parts. Users and items that the `Dataset` lacks are numbered last.

    Attributes:
        name: Its `dataset` setting.
        users: The id of each user's number.
        items: A row for each item's number, as in `Domain`.
        interactions: In the order of users. Each has its `part`, and says whether models learn
            from it (`learnt`), and whether it is `hidden` from every feature.
        counts: The evaluated overlapping users, with their items and interactions.
        listed: By id, the item table's rows that only an update needs.
        day_first: Whether its files' dates had the day before the month, if they showed that.
        same_items: As in `Domain`.
        repeats: The same.
        n_items: Up to the last item that is a candidate or is learnt from.
    """

    name: str
    users: pd.Index
    items: pd.DataFrame
    interactions: pd.DataFrame
    counts: Mapping[str, int] = field(default_factory=dict)
    listed: pd.DataFrame = field(default_factory=pd.DataFrame)
    day_first: bool | None = None
    same_items: bool = False
    repeats: bool = False
    n_items: int = 0

    def __post_init__(self) -> None:
        if not self.n_items:
            learnt = self.interactions["item"][self.interactions.learnt]
            last = max(np.flatnonzero(self.items.candidate).max(initial=0), learnt.max())
            object.__setattr__(self, "n_items", 1 + int(last))

    @cached_property
    def candidates(self) -> np.ndarray:
        return self.items.candidate.to_numpy(bool)[: self.n_items]

    @property
    def has_training(self) -> np.ndarray:
        """[all users], true for those with a training interaction here."""
        return np.bincount(self.part("train")["user"], minlength=len(self.users)) > 0

    def part(self, name: str) -> pd.DataFrame:
        return self.interactions[self.interactions.part == name]

    def matrix(self, parts: Collection[str]) -> sparse.csr_array:
        """[all users, all items], how often a user has the item in `parts`."""
        chosen = self.interactions.loc[self.interactions.part.isin(parts), ["user", "item"]]
        return interaction_matrix(chosen, (len(self.users), len(self.items)))

    def owned(self, parts: Collection[str]) -> sparse.csr_array:
        """`matrix`, with the items that `split.min_rating` filtered out of those parts."""
        key = frozenset([*parts, *(LOW_RATED[part] for part in parts if part in LOW_RATED)])
        if key not in self._owned:
            self._owned[key] = self.matrix(key)
        return self._owned[key]

    @cached_property
    def _owned(self) -> dict[frozenset[str], sparse.csr_array]:
        """Kept, since every request asks for one."""
        return {}

    @cached_property
    def last_time(self) -> float:
        """That of its latest interaction, or NaN."""
        return self.interactions.timestamp.max()

    @cached_property
    def visible(self) -> pd.DataFrame:
        """The interactions that a user is served by, whether or not models learn from them."""
        return self.interactions.loc[
            (self.interactions.part == "train") & ~self.interactions.hidden, _COLUMNS
        ]

    def of_users(self, users: np.ndarray) -> pd.DataFrame:
        """The interactions of the numbers `users`, in all parts."""
        return self.interactions.take(_places(self.interactions, users)[0]).reset_index(drop=True)

    def history(self, users: np.ndarray) -> pd.DataFrame:
        """This domain's table in a `Query` for the numbers `users`."""
        places, owners = _places(self.visible, users)
        is_known = self.visible["item"].to_numpy()[places] < self.n_items
        places, owners = places[is_known], owners[is_known]
        columns = {name: self.visible[name].to_numpy()[places] for name in _COLUMNS[1:]}
        return pd.DataFrame({"user": owners} | columns, copy=False)

    def training(self, users: pd.Index) -> Domain:
        """What models may see of it, for the `Dataset`'s `users`."""
        learnt = self.interactions.loc[self.interactions.learnt, _COLUMNS].reset_index(drop=True)
        items = self.items.iloc[: self.n_items]
        return Domain(
            self.name, users, items, learnt, same_items=self.same_items, repeats=self.repeats
        )


@dataclass(frozen=True)
class Split:
    """The domains, split.

    Attributes:
        sources: The sources, with all their parts.
        target: The same for the target.
        dataset: What models learn from.
        evaluated: [all users], true for the overlapping users that `valid` and `test` are over.
        synthetic: Whether the data is made up.
    """

    sources: Sequence[DomainSplit]
    target: DomainSplit
    dataset: Dataset
    evaluated: np.ndarray
    synthetic: bool = False

    @classmethod
    def of(
        cls, domains: Sequence[DomainSplit], evaluated: np.ndarray, synthetic: bool = False
    ) -> Self:
        """Of `domains`, the last of which is the target."""
        *sources, target = domains
        users = target.users[: 1 + max(domain.visible["user"].max() for domain in domains)]
        dataset = Dataset(target.training(users), {s.name: s.training(users) for s in sources})
        return cls(sources, target, dataset, evaluated, synthetic)

    @property
    def domains(self) -> dict[str, DomainSplit]:
        """By role: `source`, `source2` and so on, and then `target`."""
        found = [*self.sources, self.target]
        return dict(zip(roles(len(found)), found, strict=True))

    @property
    def source_names(self) -> str:
        return "+".join(source.name for source in self.sources)

    @property
    def evaluated_segment(self) -> str:
        """Whom `valid` and `test` are over. A given split may test only users new to the target."""
        users = self.target.part("valid")["user"]
        is_warm = (self.evaluated & self.target.has_training)[users]
        return SOURCE_ONLY if self.evaluated[users].any() and not is_warm.any() else OVERLAPPING

    def domain(self, name: str) -> DomainSplit:
        return next(domain for domain in self.domains.values() if domain.name == name)

    def with_domains(self, domains: Iterable[DomainSplit]) -> Self:
        """With other `domains`, in the order of its own, and the same `dataset`."""
        *sources, target = domains
        return replace(self, sources=sources, target=target)

    def without_sources(self, names: Collection[str]) -> Self:
        """With a `dataset` that lacks the sources `names`. The users and the test stay."""
        kept = {name: source for name, source in self.dataset.sources.items() if name not in names}
        return replace(self, dataset=Dataset(self.dataset.target, kept)) if names else self

    def query(self, users: np.ndarray | None = None) -> Query:
        """A request for each of the numbers `users`, or for everyone, with their histories."""
        users = np.arange(len(self.target.users)) if users is None else users
        names = (domain.name for domain in self.dataset.domains.values())
        return Query(self.target.users[users], {n: self.domain(n).history(users) for n in names})

    def segments(self) -> dict[str, np.ndarray]:
        """The users' numbers, by the domains in which they have training interactions."""
        in_source = np.any([source.has_training for source in self.sources], 0)
        return {
            OVERLAPPING: np.flatnonzero(self.evaluated),
            TARGET_ONLY: np.flatnonzero(self.target.has_training & ~in_source),
            SOURCE_ONLY: np.flatnonzero(in_source & ~self.target.has_training),
        }

    def without_test(self) -> Self:
        """All that a model may be chosen on."""

        def cut(domain: DomainSplit) -> DomainSplit:
            is_test = domain.interactions.part.isin(["test", LOW_RATED["test"]])
            return replace(domain, interactions=domain.interactions[~is_test])

        return self.with_domains(map(cut, self.domains.values()))

    def validation_key(self, name: str) -> str:
        """Changes with the validation interactions of the domain `name`."""
        half = self.domain(name)
        digest = hashlib.sha256()
        for part in ("valid", LOW_RATED["train"]):
            found = half.part(part)
            found = found.loc[self.evaluated[found["user"]], ["user", "item"]].to_numpy(np.int64)
            # Any item past the `Dataset`'s is a miss, whatever its number.
            digest.update(part.encode() + found.clip(max=[len(half.users), half.n_items]).tobytes())
        return digest.hexdigest()

    @property
    def key(self) -> str:
        """Equal on any machine for the same training and validation data."""
        domains = self.dataset.domains.values()
        return fingerprint([(d.content_key, self.validation_key(d.name)) for d in domains])
