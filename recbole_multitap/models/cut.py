"""CUT on LightGCN: joint training that keeps the user similarities learnt in the target alone."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from recbole_multitap.data.dataset import Dataset
from recbole_multitap.models.joint import JointBatch, JointConfig, JointModel
from recbole_multitap.models.layers.id_vectors import id_vectors
from recbole_multitap.models.layers.pairwise import gather_blocks, margins
from recbole_multitap.models.layers.propagation import Propagation
from recbole_multitap.training.trainer import Trainer


class CUTConfig(JointConfig):
    """The defaults are those of the authors' code. The loop's settings serve both stages.

    Attributes:
        n_layers: LightGCN's.
        source_weight: The source's share of the ranking loss.
        contrastive_weight: Of the contrastive loss, which is a sum over the batch.
        similarity_threshold: Two users are similar if their cosine in the target alone is higher.
        temperature: Of the contrastive loss.
    """

    epochs: PositiveInt = 800
    stopping_step: PositiveInt = 20
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 1e-6
    n_layers: NonNegativeInt = 1
    source_weight: Annotated[float, Field(ge=0, lt=1)] = 0.2
    contrastive_weight: NonNegativeFloat = 1e-5
    similarity_threshold: Annotated[float, Field(ge=-1, le=1)] = 0.6
    temperature: PositiveFloat = 0.1

    space = {
        "learning_rate": [1e-3, 3e-3, 1e-2],
        "weight_decay": [1e-7, 1e-6, 1e-5],
        "n_layers": [1, 2, 3],
        "source_weight": [0.1, 0.2, 0.35, 0.5],
        "contrastive_weight": {"low": 1e-6, "high": 1e-3, "log": True},
        "similarity_threshold": [0.5, 0.6, 0.7, 0.8, 0.9],
    }


class CUT(JointModel):
    """Li et al., "Aiming at the Target: Filter Collaborative Information for Cross-Domain
    Recommendation", SIGIR 2024, as in the authors' code (Adamli12/CUT_24)."""

    Config = CUTConfig

    def _network(self, data: Dataset) -> nn.Module:
        return CUTNetwork(self.config, data)

    def pretrain(self, trainer: Trainer) -> Sequence[str]:
        """Learn which users are similar, by LightGCN on the target alone."""
        if not self.config.contrastive_weight:
            return ()
        # Only now, since RecBole takes seconds to import.
        from recbole_multitap.models.recbole.adapter import VectorAdapter

        lightgcn = VectorAdapter.lightgcn_for(self.settings, self.config, reg_weight=0)
        key = lightgcn.train(self.data.target, trainer, "lightgcn_target", is_final=False)
        users = lightgcn.module.user_embedding.weight.detach()
        places = lightgcn.dataset.places[: len(self.module.users)]
        self.module.target_tastes = functional.normalize(users - users.mean())[places]
        return [key]


class CUTNetwork(nn.Module):
    """LightGCN over one graph of both domains, in which the target's items are numbered first.

    Args:
        config: The settings.
        data: Both domains.

    Attributes:
        transformation: A target user's first layer is their vector times I plus this.
        target_tastes: Unit vectors, learnt in the target alone, which tell who is similar.
    """

    in_target: Tensor
    target_tastes: Tensor

    def __init__(self, config: CUTConfig, data: Dataset) -> None:
        super().__init__()
        self.config, self.n_target_items = config, data.target.n_items
        # Users who are served but not learnt from are numbered last, and need no id vector.
        n_users = 1 + np.flatnonzero(data.source.active | data.target.active).max()
        edges = sparse.hstack([data.target.matrix, data.source.matrix], "csr")[:n_users]
        self.propagation = Propagation(edges, config.n_layers)
        width = config.embedding_size
        self.users, self.items = (id_vectors(count, width) for count in edges.shape)
        self.transformation = nn.Parameter(torch.zeros(width, width))
        in_target = torch.tensor(data.target.active[:n_users, None]).float()
        self.register_buffer("in_target", in_target, persistent=False)
        self.register_buffer("target_tastes", torch.zeros(n_users, width))

    def calculate_loss(self, batch: JointBatch) -> Tensor:
        """BPR in each domain of `batch`, and the contrastive loss over its target users."""
        config, source, target = self.config, batch["source"], batch["target"]
        chosen = torch.cat([source[:, 1:] + self.n_target_items, target[:, 1:]])
        chosen, places = chosen.unique(return_inverse=True)
        triples = torch.cat([torch.cat([source[:, :1], target[:, :1]]), places], 1)
        first = self._transformed_users()
        users, items, _ = self.propagation(first, self.items, chosen)
        losses = -functional.logsigmoid(margins(users, items, triples))
        of_source, of_target = losses.split([len(source), len(target)])
        loss = torch.lerp(of_target.mean(), of_source.mean(), config.source_weight)
        if not config.contrastive_weight:
            return loss
        # Each interaction once. Its cost is quadratic, so it does not grow with `exact_rows`.
        count = min(len(target) // config.train_neg_sample_args.sample_num, config.train_batch_size)
        anchors, counts = target[:count, 0].unique(return_counts=True)
        contrast = _Contrast.apply(
            first.index_select(0, anchors), self.target_tastes[anchors], counts.float(), config
        )
        return loss + config.contrastive_weight * contrast

    def vectors(self) -> tuple[Tensor, Tensor]:
        """The users' and the target's items'."""
        users, items = self._final_vectors()
        return users, items[: self.n_target_items]

    def source_items(self) -> Tensor:
        """Their final vectors."""
        return self._final_vectors()[1][self.n_target_items :]

    def _transformed_users(self) -> Tensor:
        return self.users.addcmul(self.in_target, self.users @ self.transformation)

    def _final_vectors(self) -> tuple[Tensor, Tensor]:
        every_item = torch.arange(len(self.items), device=self.items.device)
        users, items, _ = self.propagation(self._transformed_users(), self.items, every_item)
        return users, items


class _Contrast(torch.autograd.Function):
    """The supervised contrastive loss of distinct `users` who occur `counts` times in a batch.

    A user's positives are those who have similar `tastes`. A batch with no similar pair has no
    loss. The gradient is found along the way, so that only a block of pairs is ever held.
    """

    @staticmethod
    def forward(
        ctx: Any, users: Tensor, tastes: Tensor, counts: Tensor, config: CUTConfig
    ) -> Tensor:
        loss, n_similar = users.new_zeros(()), users.new_zeros(())
        gradient, scaled = torch.zeros_like(users), users / config.temperature
        # A user alone has nobody to be contrasted with.
        everyone = torch.arange(len(users), device=users.device)
        for rows in gather_blocks(everyone, users.T) if len(users) > 1 else ():
            own, anchors, repeats = rows[:, None], scaled[rows], counts[rows]
            similar = (tastes[rows] @ tastes.T).gt_(config.similarity_threshold)
            positives = similar.mul_(counts).scatter_(1, own, 0)
            totals = positives.sum(1, keepdim=True)
            n_similar += totals.sum()
            logits = anchors @ users.T
            loss -= repeats @ (positives.div_(totals.clamp(min=1)) * logits).sum(1)
            logits.add_(counts.log()).scatter_(1, own, -torch.inf)
            chances = logits.softmax(1)
            # The log of a softmax's denominator, read off its largest term.
            loss += repeats @ (logits.amax(1) - chances.amax(1).log())
            slopes = chances.sub_(positives).mul_(repeats[:, None])
            gradient.index_add_(0, rows, slopes @ scaled).addmm_(slopes.T, anchors)
        ctx.save_for_backward(gradient * (n_similar > 0))
        return loss * (n_similar > 0)

    @staticmethod
    def backward(ctx: Any, of_loss: Tensor) -> tuple[Tensor, None, None, None]:
        return of_loss * ctx.saved_tensors[0], None, None, None
