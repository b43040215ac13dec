import numpy as np
import pytest
import torch
from scipy import sparse

from dataset_prep.errors import InputError
from recbole_multitap.evaluation.ranking import Ranker


def top(scores, k, seen=None, barred=(), **options):
    seen = sparse.csr_array(np.zeros(scores.shape) if seen is None else seen)
    table = torch.tensor(scores, dtype=torch.float32)
    ranker = Ranker(~np.isin(np.arange(scores.shape[1]), [0, *barred]), seen, 0, **options)
    return ranker.top(lambda users: table[users], np.arange(len(scores)), k)


@pytest.mark.parametrize("n_items", [7, 300, 5003])
@pytest.mark.parametrize("distinct_scores", [3, 200, 10**6])
def test_lists_equal_a_full_sort_whatever_their_length_and_batch(n_items, distinct_scores):
    random = np.random.default_rng(n_items + distinct_scores)
    scores = random.integers(distinct_scores, size=(12, n_items)).astype(float)
    seen = random.random(scores.shape) < 0.3
    items, found = top(scores, 6, seen, barred=np.array([2]), scores_a_batch=5 * n_items)
    eligible = np.where(seen, -np.inf, scores)
    eligible[:, [0, 2]] = -np.inf
    np.testing.assert_array_equal(found, -np.sort(-eligible)[:, :6])
    np.testing.assert_array_equal(np.take_along_axis(eligible, items, 1), found)
    np.testing.assert_array_equal(top(scores, n_items, seen, barred=np.array([2]))[0][:, :6], items)


def test_a_list_runs_short_rather_than_repeat_or_hold_a_seen_item():
    items, _ = top(np.array([[9.0, 1, 2, 3]]), 10, seen=np.array([[0, 0, 0, 1]]))
    assert items.tolist() == [[2, 1, 0, 0]]


def test_tied_scores_give_every_item_the_same_chance():
    items, _ = top(np.zeros((20_000, 101)), 10)
    shares = np.bincount(items.ravel(), minlength=101) / 20_000
    assert shares[0] == 0
    np.testing.assert_allclose(shares[1:], 0.1, atol=0.012)


@pytest.mark.parametrize("n_items", [9, 5003])
@pytest.mark.parametrize("place", [1, -1])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_score_that_is_not_a_number_is_an_error(n_items, place, value):
    scores = np.random.default_rng(0).random((3, n_items))
    scores[1, place] = value
    with pytest.raises(InputError, match="NaN or infinite"):
        top(scores, 5)
