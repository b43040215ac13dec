"""Our own models, by name. To add one, write its recipe and list it here."""

from dataclasses import dataclass

from dataset_prep.section import Section


@dataclass(frozen=True)
class OwnModel:
    """`recipe` is where it lives in this package, and `options` are the settings only it has."""

    recipe: str
    options: type[Section] = Section
    personas: bool = False


OWN_MODELS = {
    "MultiTAP": OwnModel("model.stages:RECIPE", personas=True),
    "LightGCN": OwnModel("baselines.lightgcn:RECIPE"),
    "Pop": OwnModel("baselines.unpersonalised:POP"),
    "Random": OwnModel("baselines.unpersonalised:RANDOM"),
}


def needs_personas(model: str) -> bool:
    return model in OWN_MODELS and OWN_MODELS[model].personas
