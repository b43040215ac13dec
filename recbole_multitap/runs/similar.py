"""The candidates that a model finds most like some items."""

import logging

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

from dataset_prep.errors import InputError
from recbole_multitap.evaluation.ranking import Ranker
from recbole_multitap.models.base import Recommender

log = logging.getLogger("multitap")


def similar_items(model: Recommender, ids: pd.Index, k: int) -> pd.DataFrame:
    """`Run.similar_items`, for distinct `ids` that are spelt as in the data of `model`."""
    if k < 1:
        raise InputError(f"A list needs at least one item, not {k}.")
    target = model.data.target
    numbers = target.items.index.get_indexer(ids)
    if (numbers <= 0).any():
        raise InputError(
            f"The model knows no item '{ids[numbers <= 0][0]}'. Give one of {target.name} that it "
            f"learnt from or may recommend, such as '{target.items.index[1]}'."
        )

    def scorer(items: Tensor) -> Tensor:
        found = model.similarity(items.numpy())
        if found is None:
            raise InputError(
                f"{model.settings.model} has no notion of like items. MultiTAPPlus, TextKNN, EASE "
                "and the models with item embeddings have."
            )
        return found

    itself = sparse.eye_array(target.n_items, format="csr")
    top, scores = Ranker(model.data.candidates, itself, model.settings.seed).top(scorer, numbers, k)
    if len(alone := ids[~top.any(1)]):
        log.warning(
            "The model can compare nothing with %d item(s), such as '%s'.", len(alone), alone[0]
        )
    rows, places = np.nonzero(top)
    found = target.items.iloc[top[rows, places]]
    columns = {"similar_to": ids[rows], "rank": places + 1, "item_id": found.index}
    return pd.DataFrame(columns | {"score": scores[rows, places], "title": found.title.array})
