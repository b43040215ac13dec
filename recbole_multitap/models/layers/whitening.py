"""A form of title vectors whose cosines tell items apart."""

import numpy as np

from recbole_multitap.data.dataset import Domain
from recbole_multitap.models.layers.sparse import unit_rows

WHITENED_WIDTH = 192


def title_vectors(domain: Domain) -> np.ndarray:
    """Unit vectors [n_items, width] for the items of `domain`. One with no title has zeros."""
    assert domain.titles is not None
    return domain.titles.dense()


def whitened_titles(target: Domain, *others: Domain) -> list[np.ndarray]:
    """The title vectors of `target`, then of each of `others`, on the leading axes of the titles
    of the target's training items, each with equal variance. What all titles of a domain share
    would otherwise swamp what sets one apart."""
    tables = [title_vectors(domain) for domain in (target, *others)]
    known = tables[0][(target.popularity > 0) & tables[0].any(1)].astype(float)
    if len(known) < 2:
        return [np.zeros((len(vectors), 1), np.float32) for vectors in tables]
    centre = known.mean(0)
    known -= centre
    variances, axes = np.linalg.eigh(known.T @ known / len(known))
    # With as many axes as titles, whitening would put every title equally far from every other.
    width = min(WHITENED_WIDTH, (len(known) + 1) // 2)
    projection = (axes[:, -width:] / np.sqrt(variances[-width:].clip(min=1e-8))).astype("f4")
    return [
        unit_rows((vectors - centre.astype("f4")) @ projection) * vectors.any(1, keepdims=True)
        for vectors in tables
    ]
