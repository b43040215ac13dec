"""Everything that decides what prepared data holds."""

from pathlib import Path
from typing import Self

from pydantic import NonNegativeFloat, model_validator

from dataset_prep.encoders.settings import EncoderSettings
from dataset_prep.personas.settings import PersonaSettings
from dataset_prep.section import Section, UserPath
from dataset_prep.sources.settings import DomainSettings
from dataset_prep.split_settings import SplitSettings


class PrepSettings(Section):
    source_domain: DomainSettings
    target_domain: DomainSettings
    split: SplitSettings
    persona: PersonaSettings = PersonaSettings()
    encoder: EncoderSettings = EncoderSettings()
    data_path: UserPath = Path("prepared")
    show_progress: bool = True
    # The most dollars that one command may spend on a hosted service.
    budget: NonNegativeFloat = 1.0

    @model_validator(mode="after")
    def _domains_differ(self) -> Self:
        # Folder names ignore case on Windows and macOS.
        if self.source_domain.dataset.lower() == self.target_domain.dataset.lower():
            raise ValueError("source_domain.dataset and target_domain.dataset need different names")
        return self

    @property
    def cache_path(self) -> Path:
        """Results keyed by their content, which every pair under `data_path` shares."""
        return self.data_path / "_cache"
