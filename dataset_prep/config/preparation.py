"""Everything that decides what prepared data holds."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from dataset_prep.config.domain import DomainSettings
from dataset_prep.config.encoder import EncoderSettings
from dataset_prep.config.persona import PersonaSettings
from dataset_prep.config.section import Section, UserPath
from dataset_prep.config.split import SplitSettings


class PrepSettings(Section):
    source_domain: DomainSettings
    target_domain: DomainSettings
    split: SplitSettings
    # Unset, ids that match far better with padding, case and number type ignored stop the reading.
    id_matching: Literal["exact", "loose"] | None = None
    persona: PersonaSettings = PersonaSettings()
    encoder: EncoderSettings = EncoderSettings()
    data_path: UserPath = Path("prepared")
    raw_dir: UserPath = Path("raw")
    # Unset, a terminal is asked and anything else is refused.
    download: bool | None = None
    amazon_url: str = Field(
        "https://mcauleylab.ucsd.edu/public_datasets/data/amazon_2023", pattern="^https?://"
    )
    show_progress: bool = True
    # The most dollars that one command may spend on a hosted service.
    budget: NonNegativeFloat = 1.0

    @property
    def domains(self) -> tuple[DomainSettings, DomainSettings]:
        return self.source_domain, self.target_domain

    @model_validator(mode="before")
    @classmethod
    def _presplit_files_need_no_method(cls, values: Any) -> Any:
        blocks = [values.get(role) for role in ("source_domain", "target_domain")]
        split = values.get("split", {})
        if isinstance(split, dict) and all(
            isinstance(block, dict) and block.get("test_interactions") for block in blocks
        ):
            return values | {"split": split | {"method": "given"}}
        return values

    @model_validator(mode="after")
    def _given_split_has_files(self) -> Self:
        for domain in self.domains:
            if self.split.method == "given" and not domain.is_presplit:
                raise ValueError(
                    f"{domain.dataset} has no test_interactions, so choose a split.method for it: "
                    "cutoff, per_user or random. A domain that has them keeps its own split"
                )
        return self

    @model_validator(mode="after")
    def _domains_differ(self) -> Self:
        # Folder names ignore case on Windows and macOS.
        if self.source_domain.dataset.lower() == self.target_domain.dataset.lower():
            raise ValueError("source_domain.dataset and target_domain.dataset need different names")
        return self

    def prepared_path(self, train_on_all: bool) -> Path:
        """Where the domains' folders lie. A refit's and a backtest's lie apart from the others."""
        root = self.data_path / "_until" if self.split.until else self.data_path
        return root / "_all_rows" if train_on_all else root

    @property
    def cache_path(self) -> Path:
        """Results keyed by their content, which every pair under `data_path` shares."""
        return self.data_path / "_cache"
