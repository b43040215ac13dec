"""Our own models, by name. To add one, write its recipe and list it here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat

from dataset_prep.config.section import Section
from recbole_multitap.settings import Listed

PlusPart = Literal["source", "personas", "text", "time", "neighbours", "network", "new_item_prior"]


# A baseline's setting that is left unset is chosen on validation.
class RecentPopOptions(Section):
    half_life: PositiveFloat | None = None


class TextKNNOptions(RecentPopOptions):
    whiten: bool | None = None


class EASEOptions(Section):
    ridge: PositiveFloat | None = None


class CrossEASEOptions(EASEOptions):
    source_weight: NonNegativeFloat | None = None


class IALSOptions(EASEOptions):
    confidence: PositiveFloat | None = None


class PlusOptions(Section):
    without: Annotated[list[PlusPart], Listed] = []
    windows: Literal["time", "per_user"] | None = None
    penalty: PositiveFloat | None = None


@dataclass(frozen=True)
class OwnModel:
    """`recipe` is where it lives in this package, and `options` are the settings only it has.
    `personas`, and `titles` by domain, say which vectors it needs. A model with `phases` is
    registered with RecBole-CDR. One that is not `seeded` draws nothing but the order of ties.
    `without_source` holds the settings that cut it off from the source, and `defaults` those of
    the training loop that were tuned for it."""

    recipe: str
    options: type[Section] = Section
    personas: bool = False
    titles: tuple[str, ...] = ()
    phases: bool = False
    seeded: bool = True
    without_source: Mapping[str, Any] | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)


OWN_MODELS = {
    "MultiTAP": OwnModel(
        "model.stages:RECIPE",
        personas=True,
        phases=True,
        without_source={"transfer_weight": 0},
        defaults={"train_neg_sample_args.sample_num": 5},
    ),
    "MultiTAPPlus": OwnModel(
        "plus.stages:RECIPE",
        PlusOptions,
        titles=("source", "target"),
        phases=True,
        without_source={"without": ["source"]},
    ),
    "LightGCN": OwnModel("baselines.lightgcn:RECIPE"),
    "Pop": OwnModel("baselines.unpersonalised:POP", seeded=False),
    "RecentPop": OwnModel("baselines.unpersonalised:RECENT_POP", RecentPopOptions, seeded=False),
    "Random": OwnModel("baselines.unpersonalised:RANDOM"),
    "TextKNN": OwnModel(
        "baselines.text_knn:RECIPE", TextKNNOptions, titles=("target",), seeded=False
    ),
    "EASE": OwnModel("baselines.ease:TARGET_ONLY", EASEOptions, seeded=False),
    "CrossEASE": OwnModel(
        "baselines.ease:BOTH_DOMAINS",
        CrossEASEOptions,
        seeded=False,
        without_source={"source_weight": 0},
    ),
    "iALS": OwnModel("baselines.ials:RECIPE", IALSOptions),
}


def traits(model: str) -> OwnModel:
    """Any other model needs no vectors and is seeded."""
    return OWN_MODELS.get(model, OwnModel(""))
