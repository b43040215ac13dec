"""How personas are written."""

from typing import Literal

from dataset_prep.section import Section


class PersonaSettings(Section):
    writer: Literal["template"] = "template"
    item_statistics: Literal["training", "catalogue"] = "training"
