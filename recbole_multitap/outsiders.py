"""Target vectors for users whom the model was not trained on, and how well they do.

The shared users have both a trained target vector and whatever evidence an outsider has. A ridge
regression from that evidence to the vector, fitted on them, carries over to the outsiders. A model
that scores from rows (`score_anyone`) needs none of this.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

from recbole_multitap.data import Domain, Pair
from recbole_multitap.evaluation import Evaluation
from recbole_multitap.history import history_means, training_rows
from recbole_multitap.host.models import scorer_of
from recbole_multitap.ranking import VectorScorer
from recbole_multitap.recipe import Recipe
from recbole_multitap.serving import POPULAR, SOURCE_ONLY, TARGET_ONLY, TRAINED, Serving
from recbole_multitap.settings import TrainingSettings

_PENALTIES = np.logspace(0, 5, 11)


def serve_everyone(recipe: Recipe, model: Any, pair: Pair) -> Serving:
    target = pair.target
    basis = np.full(len(target.users), POPULAR, object)
    basis[1 : target.n_users] = TRAINED
    # Target rows come first: they are the nearer evidence.
    outsiders = {TARGET_ONLY: np.isin(np.arange(len(basis)), training_rows(target).user)}
    outsiders[TARGET_ONLY] &= basis == POPULAR
    in_source = np.diff(pair.source.matrix(["train"]).indptr) > 0
    outsiders[SOURCE_ONLY] = in_source & (basis == POPULAR) & ~outsiders[TARGET_ONLY]

    scorer = scorer_of(model)
    if isinstance(scorer, VectorScorer):
        items = scorer.items.cpu()
        users = np.zeros((len(basis), items.shape[1]), np.float32)
        users[: target.n_users] = scorer.users.cpu().numpy()
        evidence = {
            TARGET_ONLY: history_means(target, items.numpy()) if recipe.personal else None,
            SOURCE_ONLY: recipe.source_features(model, pair),
        }
        for name, features in evidence.items():
            if features is not None and outsiders[name].any() and target.n_users > 2:
                users[outsiders[name]] = _regress(
                    features, users, basis == TRAINED, outsiders[name]
                )
                basis[outsiders[name]] = name
        scorer = VectorScorer(torch.from_numpy(users), items)
    elif hasattr(model, "score_anyone"):
        basis[outsiders[TARGET_ONLY]] = TARGET_ONLY
        basis[outsiders[SOURCE_ONLY] & model.reads_source] = SOURCE_ONLY
    return Serving(scorer, basis, target.popularity)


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
