"""What a model learns from: training interactions, and what is known of users and items."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from dataset_prep.config.preparation import roles
from recbole_multitap.data.lookup import numbers_in

# What a model may read of an item.
ITEM_FACTS = ["title", "category", "brand", "price", "average_rating"]
_IDS_A_BLOCK = 2**15


@dataclass(frozen=True)
class TextFeatures:
    """Encoded texts. `index` [ids, slots] gives each id's rows of `table` [texts, width], or -1.
    `encoder` holds the settings that would encode further texts alike."""

    table: np.ndarray
    index: np.ndarray
    encoder: Mapping[str, str] = field(default_factory=dict)

    def dense(self, ids: np.ndarray | slice = slice(None)) -> np.ndarray:
        """[ids, width]: the first text of each of `ids`, or zeros."""
        index = self.index[ids, 0]
        vectors = np.asarray(self.table[index])
        vectors[index < 0] = 0
        return vectors

    def blocks(self, ids: np.ndarray) -> Iterator[np.ndarray]:
        """`dense`, a part at a time, so that no copy of a large table is held."""
        return map(self.dense, np.array_split(ids, 1 + len(ids) // _IDS_A_BLOCK))

    @property
    def key(self) -> str:
        """Changes with the vectors."""
        digest = hashlib.sha256()
        for block in self.blocks(np.arange(len(self.index))):
            digest.update(block.tobytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class Personas:
    """`texts` has each user's writer, levels and personas. `key` changes with the vectors."""

    texts: pd.DataFrame
    users: TextFeatures
    items: TextFeatures
    key: str

    @property
    def criteria(self) -> list[str]:
        """What each slot of `users` stands for."""
        return list(self.texts.personas.iloc[0])


@dataclass(frozen=True)
class Domain:
    """One domain's training data. Users and items go by numbers, and 0 is RecBole's padding.

    Attributes:
        name: Its `dataset` setting.
        users: The id of each user's number, alike in all domains.
        items: A row for each item's number, by id: `ITEM_FACTS`, `available_from`,
            `available_until`, and whether it is `available` when training ends and a `candidate`.
        interactions: `user`, `item`, `timestamp` and `rating`.
        personas: Present if the model's `Config` reads them.
        titles: The same.
        same_items: Whether it is a source whose item ids are the target's, as views are.
        repeats: Whether a user may have several interactions with one item.
    """

    name: str
    users: pd.Index
    items: pd.DataFrame
    interactions: pd.DataFrame
    personas: Personas | None = None
    titles: TextFeatures | None = None
    same_items: bool = False
    repeats: bool = False

    @property
    def n_users(self) -> int:
        return len(self.users)

    @property
    def n_items(self) -> int:
        return len(self.items)

    @property
    def has_times(self) -> bool:
        return bool(self.interactions.timestamp.notna().any())

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """[n_users, n_items], 1 where the user has the item."""
        return interaction_matrix(self.interactions, (self.n_users, self.n_items)).sign()

    @cached_property
    def active(self) -> np.ndarray:
        """[n_users], true for those with an interaction here."""
        return np.bincount(self.interactions.user, minlength=self.n_users) > 0

    @cached_property
    def popularity(self) -> np.ndarray:
        """[n_items]: each item's interactions."""
        return np.bincount(self.interactions.item, minlength=self.n_items).astype("f4")

    @cached_property
    def known(self) -> np.ndarray:
        """[n_items], true for the items that exist when training ends. Only these may shape a
        model: under the paper's protocol, any other is certain to be chosen later."""
        return self.items.available.to_numpy(bool) | (self.popularity > 0)

    @cached_property
    def key(self) -> str:
        """Changes with anything that a model of ids alone learns from or ranks."""
        digest = hashlib.sha256(self.items[["available", "candidate"]].to_numpy(bool).tobytes())
        digest.update(self.interactions.to_numpy(float).tobytes())
        return digest.hexdigest()

    @cached_property
    def content_key(self) -> str:
        """`key`, and all that is known of the items. Equal on any machine, as vectors are not."""
        items = pd.util.hash_pandas_object(self.items, index=False).to_numpy()
        return hashlib.sha256(self.key.encode() + items.tobytes()).hexdigest()


@dataclass(frozen=True)
class Dataset:
    """Training interactions only, of every user. No held-out one can be reached from it.

    The domains number their users alike. Their items are apart, even where ids coincide.

    Attributes:
        target: The domain to recommend in.
        sources: The domains to learn from beside it, by name.
    """

    target: Domain
    sources: Mapping[str, Domain]

    @property
    def source(self) -> Domain:
        """The only one, for a model whose `Config` has `one_source`."""
        (source,) = self.sources.values()
        return source

    @cached_property
    def domains(self) -> dict[str, Domain]:
        """By role: `source`, `source2` and so on, and then `target`."""
        found = [*self.sources.values(), self.target]
        return dict(zip(roles(len(found)), found, strict=True))

    def select(self, kinds: Iterable[str]) -> dict[str, Domain]:
        """Those `domains` that `kinds` name, in their order. `source` stands for every source."""
        return {r: d for kind in kinds for r, d in self.domains.items() if r.startswith(kind)}

    def to_target(self, source: Domain) -> sparse.csr_array:
        """[the items of `source`, the target's], 1 where the ids are equal."""
        places = self.target.items.index.get_indexer(source.items.index)
        pairs = pd.DataFrame({"user": np.arange(source.n_items), "item": places})
        return interaction_matrix(pairs[places > 0], (source.n_items, self.target.n_items))

    @cached_property
    def candidates(self) -> np.ndarray:
        """[n_items], true for the target's items that may be recommended."""
        return self.target.items.candidate.to_numpy(bool)

    @cached_property
    def overlapping(self) -> np.ndarray:
        """[n_users], true for those with interactions in the target and in a source."""
        return self.target.active & np.any([d.active for d in self.sources.values()], 0)

    def numbers(self, user_ids: pd.Index) -> np.ndarray:
        """The number of each of `user_ids`, or 0 for an unknown one."""
        return numbers_in(self.target.users, user_ids).clip(min=0)


def interaction_matrix(
    interactions: pd.DataFrame, shape: tuple[int, int], weights: np.ndarray | float = 1.0
) -> sparse.csr_array:
    """Users by items.

    Args:
        interactions: A table with the numbers `user` and `item`.
        shape: The matrix's.
        weights: The value of each interaction, or of all. Those of a repeated pair add up.

    Example:
        >>> interaction_matrix(pd.DataFrame({"user": [1], "item": [0]}), (2, 2)).toarray().tolist()
        [[0.0, 0.0], [1.0, 0.0]]
    """
    values = np.broadcast_to(weights, len(interactions)).astype("f4")
    places = interactions["user"].to_numpy(), interactions["item"].to_numpy()
    return sparse.csr_array((values, places), shape=shape)
