"""A form of title vectors whose cosines tell items apart."""

import numpy as np

from recbole_multitap.data.dataset import Domain
from recbole_multitap.models.layers.sparse import unit_rows

WHITENED_WIDTH = 192


def title_vectors(domain: Domain) -> np.ndarray:
    """Unit vectors [n_items, width] for the items of `domain`. One with no title has zeros."""
    assert domain.titles is not None
    return domain.titles.dense()


def whiten(vectors: np.ndarray, target: Domain) -> np.ndarray:
    """Put `vectors` on the leading axes of the titles of the `target`'s training items, each with
    equal variance. What all titles of a domain share would otherwise swamp what sets one apart."""
    known = title_vectors(target)[target.popularity > 0]
    known = known[known.any(1)].astype(float)
    if len(known) < 2:
        return np.zeros((len(vectors), 1), np.float32)
    centre = known.mean(0)
    variances, axes = np.linalg.eigh((known - centre).T @ (known - centre) / len(known))
    # With as many axes as titles, whitening would put every title equally far from every other.
    width = min(WHITENED_WIDTH, (len(known) + 1) // 2)
    projection = axes[:, -width:] / np.sqrt(variances[-width:].clip(min=1e-8))
    projected = (vectors - centre.astype("f4")) @ projection.astype("f4")
    return unit_rows(projected) * vectors.any(1, keepdims=True)
