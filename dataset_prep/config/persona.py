"""How personas are written."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from dataset_prep.config.section import UserPath
from dataset_prep.config.service import ChatSettings

Style = Literal["multi", "single_raw", "single_processed"]
Temperature = Annotated[float, Field(ge=0, le=2)]


class PersonaSettings(ChatSettings):
    writer: Literal["template", "openai"] = "template"
    style: Style = "multi"
    item_statistics: Literal["training", "catalogue"] = "training"
    history: PositiveInt = 30
    temperature: Temperature | None = 0.7
    description_temperature: Temperature | None = 1.0
    prompt: UserPath | None = None
    description_prompt: UserPath | None = None
