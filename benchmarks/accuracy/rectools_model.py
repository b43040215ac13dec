"""RecTools' two-stage model, as a script for an environment that has RecTools and LightGBM.

    python rectools_model.py FOLDER SEED

It reads what `peer.py` puts in FOLDER, and writes each variant's scores and seconds there.
"""

import json
import sys
import time
import warnings
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender
from lightgbm import LGBMClassifier
from rectools import Columns
from rectools.dataset import Dataset
from rectools.model_selection import TimeRangeSplitter
from rectools.models import ImplicitALSWrapperModel, ImplicitItemKNNWrapperModel, PopularModel
from rectools.models.rank import Distance
from rectools.models.ranking import (
    CandidateFeatureCollector,
    CandidateGenerator,
    CandidateRankingModel,
    PerUserNegativeSampler,
    Reranker,
)
from rectools.models.vector import Factors, VectorModel

# The variants: the latest share of the interactions that the ranker learns to predict, and the
# leaves of its trees.
VARIANTS = ((0.04, 4), (0.1, 4), (0.3, 8))
CANDIDATES_EACH, NEGATIVES, LISTED = 30, 40, 100
# In units of the median age.
TREND_PERIODS = (1 / 64, 1 / 16, 1 / 4, 1)


def ages(events: pd.DataFrame) -> pd.Series:
    return events[Columns.Datetime].max() - events[Columns.Datetime]


class TitleModel(VectorModel):
    """The cosine to a user's mean title. RecTools reads no text."""

    u2i_dist = i2i_dist = Distance.DOT
    recommend_n_threads, recommend_use_gpu_ranking = 1, False

    def __init__(self, titles: np.ndarray) -> None:
        super().__init__()
        # Every source item takes the last row, which is empty.
        self.titles = np.pad(titles, ((0, 1), (0, 0)))

    def _fit(self, dataset: Dataset) -> None:
        self.items = self.titles[dataset.item_id_map.external_ids.clip(max=len(self.titles) - 1)]
        users = dataset.get_user_item_matrix() @ self.items
        self.users = users / np.linalg.norm(users, axis=1, keepdims=True).clip(min=1e-9)

    def _get_users_factors(self, dataset: Dataset) -> Factors:
        return Factors(self.users)

    def _get_items_factors(self, dataset: Dataset) -> Factors:
        return Factors(self.items)


class TargetGenerator(CandidateGenerator):
    """Proposes only the target's `candidates`, for training too."""

    def __init__(self, model: Any, candidates: np.ndarray) -> None:
        super().__init__(model, CANDIDATES_EACH, keep_ranks=True, keep_scores=True)
        self.candidates = candidates

    def generate_candidates(self, users: Any, dataset: Dataset, **options: Any) -> pd.DataFrame:
        known = np.intersect1d(self.candidates, dataset.item_id_map.external_ids)
        options |= {"items_to_recommend": known, "on_unsupported_targets": "ignore"}
        return super().generate_candidates(users, dataset, **options)


class Activity(CandidateFeatureCollector):
    """Each item's share of recent interactions, and each user's activity."""

    def __init__(self, unit: pd.Timedelta, n_target_items: int) -> None:
        self.unit, self.n_target_items = unit, n_target_items

    def _get_item_features(self, items: Any, dataset: Dataset, fold_info: Any) -> pd.DataFrame:
        events = dataset.get_raw_interactions()
        age, item = ages(events) / self.unit, events[Columns.Item]
        shares = {
            f"trend_{n}": item[age <= p].value_counts(True) for n, p in enumerate(TREND_PERIODS)
        }
        table = pd.DataFrame({**shares, "item_age": age.groupby(item).max()}).fillna(0)
        return table.rename_axis(Columns.Item).reset_index()

    def _get_user_features(self, users: Any, dataset: Dataset, fold_info: Any) -> pd.DataFrame:
        events = dataset.get_raw_interactions()
        events = events.assign(
            age=ages(events) / self.unit, own=events[Columns.Item] < self.n_target_items
        )
        features = {"events": ("own", "size"), "own": ("own", "sum"), "idle": ("age", "min")}
        return events.groupby(Columns.User, as_index=False).agg(**features)


class UsersWithHits(PerUserNegativeSampler):
    """A user with no positive candidate says nothing of the order."""

    def sample_negatives(self, train: pd.DataFrame) -> pd.DataFrame:
        has_hit = train.groupby(Columns.User)[Columns.Target].transform("max") > 0
        return super().sample_negatives(train[has_hit])


def two_stage(
    events: pd.DataFrame, request: Any, window: float, leaves: int, seed: int
) -> CandidateRankingModel:
    n_target_items = len(request["titles"])
    age = ages(events)[events[Columns.Item] < n_target_items]
    unit: timedelta = age.median()
    factors = AlternatingLeastSquares(32, 30, 30, random_state=seed, num_threads=1, use_gpu=False)
    models = [
        *(PopularModel(period=unit * period) for period in TREND_PERIODS[1::2]),
        ImplicitItemKNNWrapperModel(CosineRecommender(200, num_threads=1)),
        ImplicitItemKNNWrapperModel(BM25Recommender(200, num_threads=1)),
        ImplicitALSWrapperModel(factors),
        TitleModel(request["titles"]),
    ]
    trees = LGBMClassifier(
        num_leaves=leaves, n_estimators=150, learning_rate=0.05, min_child_samples=100,
        colsample_bytree=0.7, random_state=seed, n_jobs=1, verbose=-1,
    )  # fmt: skip
    return CandidateRankingModel(
        [TargetGenerator(model, request["candidates"]) for model in models],
        TimeRangeSplitter(f"{age.quantile(window).days + 1}D"),
        Reranker(trees),
        UsersWithHits(NEGATIVES, seed),
        Activity(unit, n_target_items),
    )


def main(folder: Path, seed: int) -> None:
    warnings.simplefilter("ignore")
    given, request = (
        pd.read_parquet(folder / "interactions.parquet"),
        np.load(folder / "request.npz"),
    )
    events = pd.DataFrame({Columns.User: given["user"], Columns.Item: given["item"]})
    events[Columns.Datetime] = pd.to_datetime(given["timestamp"].to_numpy(), unit="s")
    events = events.reset_index(drop=True).assign(**{Columns.Weight: 1.0})
    dataset, variants = Dataset.construct(events), []
    for place, (window, leaves) in enumerate(VARIANTS):
        start = time.perf_counter()
        model = two_stage(events, request, window, leaves, seed).fit(dataset)
        trained = time.perf_counter()
        lists = model.recommend(request["users"], dataset, LISTED, filter_viewed=True)
        variants.append(
            {
                "file": f"{place}.parquet",
                "settings": {"window": window, "leaves": leaves},
                "train_seconds": trained - start,
                "list_seconds": time.perf_counter() - trained,
            }
        )
        lists = lists.rename(columns={Columns.User: "user", Columns.Item: "item"})
        lists.astype({"user": int, "item": int}).to_parquet(folder / f"{place}.parquet")
    (folder / "variants.json").write_text(json.dumps(variants))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
