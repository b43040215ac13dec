"""Target vectors for users whom the model was not trained on, and how well they do.

The shared users have both a trained target vector and whatever evidence an outsider has. A ridge
regression from that evidence to the vector, fitted on them, carries over to the outsiders.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler, normalize

from recbole_multitap.data import Domain, Pair
from recbole_multitap.evaluation import Evaluation
from recbole_multitap.host.models import scorer_of
from recbole_multitap.ranking import VectorScorer
from recbole_multitap.recipe import Recipe
from recbole_multitap.serving import POPULAR, SOURCE_PERSONAS, TARGET_HISTORY, TRAINED, Serving
from recbole_multitap.settings import TrainingSettings

_PENALTIES = np.logspace(0, 5, 11)


def serve_everyone(recipe: Recipe, model: Any, pair: Pair) -> Serving:
    target = pair.target
    basis = np.full(len(target.users), POPULAR, object)
    basis[1 : target.n_users] = TRAINED
    scorer = scorer_of(model)
    if isinstance(scorer, VectorScorer):
        items = scorer.items.cpu()
        users = np.zeros((len(basis), items.shape[1]), np.float32)
        users[: target.n_users] = scorer.users.cpu().numpy()
        if recipe.personal:
            # Target history comes first: it is the nearer evidence.
            for name, domain, features in (
                (TARGET_HISTORY, target, history_means(target, items.numpy())),
                (SOURCE_PERSONAS, pair.source, recipe.source_features(model, pair)),
            ):
                seen = domain.matrix(["train"])
                seen = seen[:, : domain.n_items] if domain is target else seen
                served = (basis == POPULAR) & (np.diff(seen.indptr) > 0)
                if features is not None and served.any() and target.n_users > 2:
                    users[served] = _regress(features, users, basis == TRAINED, served)
                    basis[served] = name
        scorer = VectorScorer(torch.from_numpy(users), items)
    return Serving(scorer, basis, target.popularity)


def history_means(domain: Domain, item_vectors: np.ndarray) -> np.ndarray:
    """[all users, d]: the mean vector of each user's training items in the catalogue."""
    return normalize(domain.matrix(["train"])[:, : domain.n_items], "l1") @ item_vectors


def _regress(
    features: np.ndarray, vectors: np.ndarray, known: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    scaler = StandardScaler().fit(features[known].astype(float))
    ridge = RidgeCV(_PENALTIES).fit(scaler.transform(features[known].astype(float)), vectors[known])
    return ridge.predict(scaler.transform(features[wanted])).reshape(wanted.sum(), -1)


def evaluate_hidden_users(
    serving: Serving, target: Domain, settings: TrainingSettings
) -> dict[str, Any]:
    """The model against popularity, for users whose target rows `split.hidden_users` hid: on
    the history that was hidden, and on their later rows."""
    users = target.rows.user[target.rows.hidden].unique()
    by_popularity = replace(serving, basis=np.full_like(serving.basis, POPULAR))
    report = {}
    for name, part in (("history", "train"), ("valid", "valid"), ("test", "test")):
        evaluation = Evaluation(target, part, settings, users)
        if len(evaluation.users):
            report[name] = {
                "users": len(evaluation.users),
                "model": evaluation.report(serving),
                "popularity": evaluation.report(by_popularity),
            }
    return report
