"""Small RecBole-CDR models, written as its users write theirs."""

import torch
from recbole.utils import InputType
from recbole_cdr.model.crossdomain_recommender import CrossDomainRecommender
from torch import nn
from torch.nn import functional


class Joint(CrossDomainRecommender):
    """One vector a user, learnt from both domains at once. It scores only pair by pair."""

    input_type = InputType.POINTWISE

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.source_share = config["source_share"] or 0.5
        self.users = nn.Embedding(self.total_num_users, config["embedding_size"])
        self.items = nn.Embedding(self.total_num_items, config["embedding_size"])
        for table in (self.users, self.items):
            nn.init.normal_(table.weight, std=0.1)

    def score(self, batch, role):
        return (self.users(batch[f"{role}_user_id"]) * self.items(batch[f"{role}_item_id"])).sum(1)

    def calculate_loss(self, interaction):
        return tuple(
            share
            * functional.binary_cross_entropy_with_logits(
                self.score(interaction, role), interaction[f"{role}_label"]
            )
            for role, share in (("source", self.source_share), ("target", 1 - self.source_share))
        )

    def predict(self, interaction):
        return self.score(interaction, "target")


class Cached(Joint):
    """Keeps its scores until the next training step, as BiTGCF keeps its vectors."""

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.scores = None

    def calculate_loss(self, interaction):
        self.scores = None
        return super().calculate_loss(interaction)

    def full_sort_predict(self, interaction):
        if self.scores is None:
            self.scores = self.users.weight @ self.items.weight[: self.target_num_items].T
        return self.scores[interaction[self.TARGET_USER_ID]].view(-1)


class TooWide(Joint):
    def full_sort_predict(self, interaction):
        return self.users(interaction[self.TARGET_USER_ID]) @ self.items.weight.T


class Staged(Joint):
    """Learns each domain in its phase. In OVERLAP it scores by a mapping of the users' vectors.

    Like DCDCSR, it computes a plain tensor when a phase begins.
    """

    input_type = InputType.PAIRWISE

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.mapping = nn.Linear(config["embedding_size"], config["embedding_size"])
        self.phase = self.anchor = None

    def set_phase(self, phase):
        self.phase = phase
        if phase == "TARGET":
            self.anchor = self.users.weight.detach().clone()

    def user_vectors(self, users):
        if self.phase == "OVERLAP":
            return self.mapping(self.anchor[users])
        return self.users(users) + (self.anchor[users] if self.phase == "TARGET" else 0)

    def calculate_loss(self, interaction):
        if self.phase == "OVERLAP":
            users = interaction[self.OVERLAP_ID].squeeze(1)
            return functional.mse_loss(self.user_vectors(users), self.users(users).detach())
        fields = (self.TARGET_USER_ID, self.TARGET_ITEM_ID, self.TARGET_NEG_ITEM_ID)
        if self.phase == "SOURCE":
            fields = (self.SOURCE_USER_ID, self.SOURCE_ITEM_ID, self.SOURCE_NEG_ITEM_ID)
        users, liked, other = (interaction[field] for field in fields)
        margins = (self.user_vectors(users) * (self.items(liked) - self.items(other))).sum(1)
        return -functional.logsigmoid(margins).mean()

    def full_sort_predict(self, interaction):
        items = self.items.weight
        if self.phase == "SOURCE":
            items = torch.cat([items[:1], items[self.target_num_items :]])
            return self.user_vectors(interaction[self.SOURCE_USER_ID]) @ items.T
        users = self.user_vectors(interaction[self.TARGET_USER_ID])
        return users @ items[: self.target_num_items].T
