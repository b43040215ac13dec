"""One domain's network (Eq. 10, 11 and 14), as plain torch modules."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_multitap.models.layers.pairwise import gather_blocks, margins
from recbole_multitap.models.multitap.titles import Titles

_IDS_A_BLOCK = 1024


@torch.no_grad()
def in_blocks(function: Callable[[Tensor], Tensor], count: int, device: torch.device) -> Tensor:
    """`function` of the numbers below `count`, without gathering all their texts at once."""
    return torch.cat(
        [function(ids) for ids in torch.arange(count, device=device).split(_IDS_A_BLOCK)]
    )


class _Matches(torch.autograd.Function):
    """`table[index] @ query`. The gathered vectors are large, so they are never held at once."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, table: Tensor, index: Tensor) -> Tensor:
        ctx.save_for_backward(table, index)
        if len(table) < index.numel():
            return (table @ query)[index]
        blocks = [table.index_select(0, r) @ query for r in gather_blocks(index.flatten(), table)]
        return torch.cat(blocks).view(index.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        table, index = ctx.saved_tensors
        # A few long sums write far less than one for each id. A GPU wants many.
        starts = torch.arange(0, index.numel(), 256 if table.is_cpu else 8, device=index.device)
        sums = functional.embedding_bag(
            index.flatten(), table, starts, mode="sum", per_sample_weights=gradient.flatten()
        )
        return sums.sum(0), None, None


class FrozenTexts(nn.Module):
    """Encoded texts, with the centre and spread of those that the `known` ids have.

    An encoder puts texts from one template, or one prompt, almost at one point. Taking out the
    centre and the spread is an affine map that the next linear layer could absorb: it changes how
    fast the equations learn, not what they can express.
    """

    table: Tensor
    index: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(self, table: Tensor, index: Tensor, known: Tensor) -> None:
        """`index` [ids, slots] gives each id's rows of `table` [texts, width], or -1."""
        super().__init__()
        self.register_buffer("table", table, persistent=False)
        self.register_buffer("index", index, persistent=False)
        used = index[known][index[known] >= 0]
        share = torch.bincount(used, minlength=len(table)) / max(len(used), 1)
        centre = share @ table
        distances = torch.cdist(table, centre[None], compute_mode="donot_use_mm_for_euclid_dist")
        variance = share @ distances[:, 0].square() / table.shape[1]
        self.register_buffer("centre", centre)
        # Where all texts are the same, what remains of the variance is rounding error.
        self.register_buffer("spread", torch.where(variance > 1e-10, variance.sqrt(), 1.0))

    def standardise(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) / self.spread


class PersonaEncoder(nn.Module):
    """From a user's persona vectors to h_u (Eq. 10-11). Table 5's other `aggregation`s are the
    plain `mean`, and `concat`, in which a criterion with no evidence is zeros.

    With `titles`, each persona vector is its text's beside the user's titles. All of a user's
    personas have the same titles, so those pass through Eq. 10 unchanged.
    """

    def __init__(
        self,
        texts: FrozenTexts,
        ffn_size: int,
        size: int,
        dropout: float,
        aggregation: str = "attention",
        titles: Titles | None = None,
    ) -> None:
        super().__init__()
        self.texts, self.aggregation, self.dropout = texts, aggregation, dropout
        slots, width = texts.index.shape[1], texts.table.shape[1]
        query = 0.02 * torch.randn(width)
        self.query = nn.Parameter(query) if aggregation == "attention" else None
        self.hidden = nn.Linear(width * (slots if aggregation == "concat" else 1), ffn_size)
        self.output = nn.Linear(ffn_size, ffn_size)
        self.projection = nn.Linear(ffn_size, size)
        self.titles = titles
        if titles is not None:
            self.hidden_titles = nn.Linear(titles.width, ffn_size, bias=False)

    def attend(self, users: Tensor) -> Tensor:
        """Eq. 10: the weights [users, criteria]. A criterion with no evidence has weight 0."""
        texts, index = self.texts, self.texts.index[users]
        logits = texts.table.new_zeros(index.shape)
        if self.query is not None:
            query = self.query / (texts.spread * math.sqrt(len(self.query)))
            logits = _Matches.apply(query, texts.table, index.clamp(min=0))
        weights = logits.masked_fill(index < 0, torch.finfo(logits.dtype).min).softmax(1)
        return weights * (index >= 0)

    def forward(
        self,
        users: Tensor,
        share: slice = slice(None),
        precision: torch.dtype | None = None,
        positives: Tensor | None = None,
    ) -> Tensor:
        """Eq. 11: [users, size] for `users[share]`. One with no persona gets the centre's.
        The first layer, by far the widest, multiplies in `precision`. `positives` are as for
        `Titles`."""
        texts, index = self.texts, self.texts.index[users[share]]
        rows, has_text = index.clamp(min=0), index >= 0
        if self.aggregation == "concat":
            vectors = texts.standardise(functional.embedding(rows, texts.table))
            hidden = self.hidden((vectors * has_text[:, :, None]).flatten(1))
        else:
            weights = self.attend(users[share])
            centred = functional.embedding_bag(
                rows, texts.table, mode="sum", per_sample_weights=weights
            )
            centred -= texts.centre
            # The rest of standardising waits until after the layer, where there is less to scale.
            scale = has_text.any(1, keepdim=True) / texts.spread
            factors = (factor.to(dtype=precision) for factor in (centred, self.hidden.weight))
            hidden = functional.linear(*factors) * scale + self.hidden.bias
        if self.titles is not None:
            hidden = hidden + self.hidden_titles(self.titles(users, positives)[share])
        hidden = hidden.relu()
        if self.training and self.dropout:
            # Drawn for all of `users`, so that the outcome does not depend on how they are shared.
            draws = torch.rand(len(users), hidden.shape[1], device=hidden.device)[share]
            hidden = hidden * (draws >= self.dropout) / (1 - self.dropout)
        return self.projection(self.output(hidden))


class Fusion(nn.Module):
    """The single layer of Eq. 14 over [h || v], kept as its two blocks.

    It starts close to passing v through, so training starts from what LightGCN has learnt.
    """

    def __init__(self, semantic_size: int, size: int) -> None:
        super().__init__()
        self.semantic = nn.Linear(semantic_size, size)
        self.behavioural = nn.Linear(size, size, bias=False)
        nn.init.normal_(self.semantic.weight, std=0.01 / math.sqrt(semantic_size))
        nn.init.zeros_(self.semantic.bias)
        nn.init.eye_(self.behavioural.weight)

    def forward(self, semantic: Tensor, behavioural: Tensor, rows: Tensor | None = None) -> Tensor:
        """`rows` picks each output's row of `semantic`, so that a shared text is projected once."""
        projected = self.semantic(semantic)
        projected = projected if rows is None else projected.index_select(0, rows)
        return projected + self.behavioural(behavioural)


class DomainNetwork(nn.Module):
    """z_u and z_i of Eq. 14. `user_ids` and `item_ids` are LightGCN's vectors, and stay frozen.

    Those already rank the training pairs, which would leave the texts nothing to learn. So in
    training, a user's pairs lose v_u with the chance `id_dropout`, and likewise every v_i.
    """

    user_ids: Tensor
    item_ids: Tensor

    def __init__(
        self,
        personas: FrozenTexts,
        item_texts: FrozenTexts,
        n_users: int,
        n_items: int,
        size: int,
        ffn_size: int,
        dropout: float,
        aggregation: str,
        titles: Titles | None = None,
        id_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.persona_encoder = PersonaEncoder(
            personas, ffn_size, size, dropout, aggregation, titles
        )
        self.item_texts, self.titles, self.id_dropout = item_texts, titles, id_dropout
        self.user_fusion = Fusion(size, size)
        self.item_fusion = Fusion(item_texts.table.shape[1], size)
        self.register_buffer("user_ids", torch.zeros(n_users, size))
        self.register_buffer("item_ids", torch.zeros(n_items, size))
        if titles is not None:
            self.title_fusion = nn.Linear(titles.width, size, bias=False)
            nn.init.zeros_(self.title_fusion.weight)

    def _drop_rows(self, rows: Tensor) -> Tensor:
        return functional.dropout1d(rows, self.id_dropout, self.training)

    def users(self, users: Tensor, personas: Tensor | None = None) -> Tensor:
        """z_u, [users, size], from their `personas` h_u where the caller has those."""
        personas = self.persona_encoder(users) if personas is None else personas
        return self.user_fusion(personas, self._drop_rows(self.user_ids.index_select(0, users)))

    def items(self, items: Tensor) -> Tensor:
        """z_i, [items, size]."""
        texts, rows = self.item_texts, self.item_texts.index[items, 0].clamp(min=0)
        ids = self.item_ids.index_select(0, items)
        if len(texts.table) < len(items):
            fused = self.item_fusion(texts.standardise(texts.table), ids, rows)
        else:
            fused = self.item_fusion(texts.standardise(texts.table.index_select(0, rows)), ids)
        return fused if self.titles is None else fused + self.title_fusion(self.titles.table[items])

    def margins(self, users: Tensor, triples: Tensor) -> Tensor:
        """z_u · (z_i - z_j) for each row (u, i, j) of `triples`, where u is a row of `users`.

        Eq. 14 is linear, so its layer can act on the users, who are far fewer than the items.
        """
        texts, fusion = self.item_texts, self.item_fusion
        found = margins(self._drop_rows(users @ fusion.behavioural.weight), self.item_ids, triples)
        if self.titles is not None:
            found = found + margins(users @ self.title_fusion.weight, self.titles.table, triples)
        rows = texts.index[triples[:, 1:], 0].clamp(min=0)
        triples = torch.cat([triples[:, :1], rows], 1)
        if len(texts.table) < len(users):
            return found + margins(users, fusion.semantic(texts.standardise(texts.table)), triples)
        return found + margins(users @ fusion.semantic.weight, texts.table, triples) / texts.spread
