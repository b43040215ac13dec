"""How personas are written."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from dataset_prep.llm.settings import ChatSettings
from dataset_prep.section import UserPath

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
