"""UserKNN against dense matrices."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.data.dataset import Dataset
from recbole_multitap.data.query import Query
from recbole_multitap.models import user_knn


def solved(data, **options):
    return user_knn.UserKNN(TrainingSettings(model="UserKNN", options=options)).update(data)


def only(domain, kept, **changes):
    return replace(domain, interactions=domain.interactions.query(kept), **changes)


@pytest.mark.parametrize("source_weight", [0, 0.5])
def test_the_nearest_target_users_vote_with_their_cosines(data, source_weight, monkeypatch):
    monkeypatch.setattr(user_knn, "_SIMILARITIES_A_BLOCK", 300)
    sources = {"books": data.source, "films": only(data.source, "item < 20", name="films")}
    data = Dataset(only(data.target, "user <= 50"), sources)
    target = data.target.matrix.toarray()[1:]
    rows = np.hstack([target, *(source_weight * d.matrix.toarray()[1:] for d in sources.values())])
    lengths = np.linalg.norm(rows.astype(float), axis=1).clip(min=1e-9)
    cosines = (rows @ rows[:50].T / np.outer(lengths, lengths[:50])).round(6)
    cosines[cosines < np.sort(cosines)[:, [-7]]] = 0
    model = solved(data, neighbours=7, source_weight=source_weight)
    everyone = Query.of(data, np.arange(1, 61))
    np.testing.assert_allclose(model.score(everyone), cosines @ target[:50], atol=1e-4)
    assert model.covers(everyone).tolist() == [True] * 50 + [source_weight > 0] * 10


def test_a_neighbours_vote_fades_with_its_age(data):
    # The median age is 10 seconds.
    rows = pd.DataFrame({"user": [1, 2, 2, 2], "item": [4, 4, 5, 6], "timestamp": [20, 20, 0, 30]})
    data = Dataset(replace(data.target, interactions=rows), {})
    model = solved(data, neighbours=5, source_weight=1, half_life=1)
    old, new = model.score(Query.of(data, np.array([1])))[0, 5:7]
    assert old / new == pytest.approx(1 / 4)


def test_a_user_with_no_neighbour_but_themself_is_not_covered(data):
    rows = pd.DataFrame({"user": [1, 2, 2, 3, 3], "item": [4, 5, 6, 6, 7]})
    data = Dataset(replace(data.target, interactions=rows), {})
    model = solved(data, neighbours=5, source_weight=1)
    assert model.covers(Query.of(data, np.arange(1, 5))).tolist() == [False, True, True, False]


def test_only_a_block_of_similarities_is_held_at_once(data, monkeypatch):
    sizes, largest = [], user_knn._largest_of_rows
    monkeypatch.setattr(user_knn, "_SIMILARITIES_A_BLOCK", 200)
    monkeypatch.setattr(
        user_knn, "_largest_of_rows", lambda found, k: sizes.append(found.nnz) or largest(found, k)
    )
    solved(data, neighbours=5, source_weight=1).score(Query.of(data, np.arange(1, 61)))
    assert max(sizes) <= 200 + 60 < sum(sizes) / 5
