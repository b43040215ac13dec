"""A form of title vectors whose cosines tell items apart."""

from collections.abc import Iterator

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
    sold = np.flatnonzero(target.popularity)

    def known() -> Iterator[np.ndarray]:
        assert target.titles is not None
        return (block[block.any(1)].astype(float) for block in target.titles.blocks(sold))

    count, total = map(sum, zip(*((len(block), block.sum(0)) for block in known()), strict=True))
    if count < 2:
        return [np.zeros((domain.n_items, 1), np.float32) for domain in (target, *others)]
    centre = np.asarray(total) / count
    centred = (block - centre for block in known())
    variances, axes = np.linalg.eigh(sum(block.T @ block for block in centred) / count)
    # With as many axes as titles, whitening would put every title equally far from every other.
    width = min(WHITENED_WIDTH, (count + 1) // 2)
    projection = (axes[:, -width:] / np.sqrt(variances[-width:].clip(min=1e-8))).astype("f4")

    def whitened(domain: Domain) -> np.ndarray:
        assert domain.titles is not None
        return np.vstack(
            [
                unit_rows((block - centre.astype("f4")) @ projection) * block.any(1, keepdims=True)
                for block in domain.titles.blocks(np.arange(domain.n_items))
            ]
        )

    return list(map(whitened, (target, *others)))
