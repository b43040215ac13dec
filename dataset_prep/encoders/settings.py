"""How texts become vectors."""

from typing import Literal

from dataset_prep.section import Section


class EncoderSettings(Section):
    provider: Literal["local"] = "local"
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    item_titles: bool = False
    use_gpu: bool = True
