"""The domain pair in memory, with users and items numbered."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from dataset_prep.split.protocol import count_parts
from dataset_prep.store import prepared
from dataset_prep.store.files import file_digest, fingerprint
from dataset_prep.store.folder import DomainFolder

# What a model may read of an item, and so what a run folder keeps.
ITEM_FACTS = ["title", "category", "brand", "price", "average_rating"]


@dataclass(frozen=True)
class TextFeatures:
    """Encoded texts. `index` [ids, slots] gives each id's rows of `table` [texts, width], or -1."""

    table: np.ndarray
    index: np.ndarray

    def rows(self, count: int) -> np.ndarray:
        """[count, width]: the first text of each id below `count`, or zeros."""
        index = self.index[:count, 0]
        return self.table[index] * (index >= 0)[:, None]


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
    """Number 0 is RecBole's padding. The shared users follow it, up to `n_users`, and the
    catalogue, up to `n_items`; a model sees only those. Other users and their items come after.
    Each group is in the order of its ids, so a number says nothing of time or part."""

    name: str
    users: pd.Index
    items: pd.DataFrame
    n_users: int
    n_items: int
    rows: pd.DataFrame
    personas: Personas | None = None
    titles: TextFeatures | None = None

    def shared_rows(self, part: str) -> pd.DataFrame:
        return self.rows[(self.rows.part == part) & (self.rows.user < self.n_users)]

    def matrix(self, parts: Collection[str], *, hidden: bool = False) -> sparse.csr_array:
        """[all users, all items], 1 where a user has the item in one of `parts`."""
        rows = self.rows[self.rows.part.isin(parts) & (hidden | ~self.rows.hidden)]
        return sparse.csr_array(
            (np.ones(len(rows), np.float32), (rows.user, rows.item)),
            shape=(len(self.users), len(self.items)),
        )

    @cached_property
    def popularity(self) -> np.ndarray:
        """[n_items]: the shared users' training rows of each item."""
        return np.bincount(self.shared_rows("train").item, minlength=self.n_items).astype("f4")

    @cached_property
    def counts(self) -> dict[str, int]:
        shared = self.rows[self.rows.user < self.n_users]
        return count_parts(shared.rename(columns={"user": "user_id", "item": "item_id"}))

    @cached_property
    def key(self) -> str:
        """Changes with anything that a single-domain model learns from or is chosen on."""
        digest = hashlib.sha256(f"{self.n_users} {self.n_items}".encode())
        for part in ("train", "valid"):
            rows = self.shared_rows(part)[["user", "item", "timestamp", "rating"]]
            digest.update(part.encode() + rows.to_numpy(float).tobytes())
        return digest.hexdigest()

    @cached_property
    def content_key(self) -> str:
        """`key`, and all that is known of the catalogue's items."""
        items = self.items.iloc[: self.n_items][ITEM_FACTS]
        digest = hashlib.sha256(self.key.encode())
        digest.update(pd.util.hash_pandas_object(items, index=False).to_numpy().tobytes())
        digest.update(self.titles.rows(self.n_items).tobytes() if self.titles else b"")
        return digest.hexdigest()


@dataclass(frozen=True)
class Pair:
    """Both domains number their users alike. Their items are apart, even where ids coincide."""

    source: Domain
    target: Domain
    synthetic: bool = False

    @property
    def key(self) -> str:
        """Equal for the same rows and items on any machine. Vectors would differ in last digits."""
        return fingerprint(
            [replace(d, titles=None).content_key for d in (self.source, self.target)]
        )


def load_pair(source: DomainFolder, target: DomainFolder, *, personas: bool) -> Pair:
    folders = (source, target)
    shared = [prepared.read_interactions(folder).assign(hidden=False) for folder in folders]
    others = [prepared.read_other_interactions(folder) for folder in folders]
    users, n_users = _number(shared[1].user_id, pd.concat(others).user_id)
    domains = [
        _load_domain(folder, shared_rows, other_rows, users, n_users, personas)
        for folder, shared_rows, other_rows in zip(folders, shared, others, strict=True)
    ]
    synthetic = any(folder.record("split").get("synthetic") for folder in folders)
    return Pair(domains[0], domains[1], synthetic)


def _number(first: pd.Series, rest: pd.Series) -> tuple[pd.Index, int]:
    """The padding, then the ids of `first`, then those only in `rest`; and where they start."""
    leading = pd.Index(first.unique()).sort_values().insert(0, "")
    return leading.append(pd.Index(rest.unique()).difference(leading)), len(leading)


def _load_domain(
    folder: DomainFolder,
    shared: pd.DataFrame,
    others: pd.DataFrame,
    users: pd.Index,
    n_users: int,
    with_personas: bool,
) -> Domain:
    item_ids, n_items = _number(shared.item_id, others.item_id)
    items = prepared.read_items(folder).reindex(item_ids.rename("item_id"))
    rows = pd.concat([shared, others], ignore_index=True)
    rows = rows.assign(
        user=users.get_indexer(rows.user_id), item=item_ids.get_indexer(rows.item_id)
    )
    rows = rows[["user", "item", "timestamp", "rating", "part", "hidden"]]
    personas = None
    if with_personas:
        user_vectors, item_vectors = prepared.read_vectors(folder)
        personas = Personas(
            prepared.read_personas(folder),
            _align(user_vectors, users),
            _align(item_vectors, item_ids),
            _vectors_key(folder),
        )
    return Domain(folder.name, users, items, n_users, n_items, rows, personas)


def _vectors_key(folder: DomainFolder) -> str:
    """By content, so that it holds when the same data is prepared again."""
    files = (folder.personas, folder.item_vectors, folder.item_index)
    return fingerprint(folder.record("vectors")["encoder"], *map(file_digest, files))


def _align(vectors: prepared.Vectors, ids: pd.Index) -> TextFeatures:
    index = vectors.index.reindex(ids, fill_value=-1)
    return TextFeatures(vectors.table, index.to_numpy(np.int64, copy=True))
