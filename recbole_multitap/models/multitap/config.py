"""MultiTAP's settings."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from dataset_prep.config.preparation import PrepSettings
from dataset_prep.config.section import Section
from dataset_prep.errors import InputError
from recbole_multitap.config.loop import (
    Dropout,
    NegativeSampling,
    PhaseList,
    Share,
    Shortcuts,
    parse_phases,
)
from recbole_multitap.config.settings import Listed, Role
from recbole_multitap.models.config import NEGATIVES_SPACE, GradientConfig

Criterion = Literal["price", "quality", "popularity", "familiarity", "diversity"]
PHASES = ("SOURCE", "TARGET")
# They reach the target stage only, so runs that differ in them share the source stage.
TRANSFER_SETTINGS = {"transfer_weight", "temperature", "doppelganger", "transfer"}
# Each chooses another experiment of the paper.
VARIANT_SETTINGS = {*TRANSFER_SETTINGS, "aggregation", "masked_criteria"}


class FiveNegatives(NegativeSampling):
    sample_num: int = Field(default=5, ge=1, le=1000)


class Pretraining(Section):
    """Where the LightGCN stages differ from the run's own settings."""

    epochs: PositiveInt | None = None
    learning_rate: PositiveFloat | None = 2e-3
    reg_weight: NonNegativeFloat | None = None
    train_batch_size: PositiveInt | None = None


class MultiTAPConfig(GradientConfig, Shortcuts):
    """Beside those of the training loop.

    Attributes:
        embedding_size: The width of the id vectors, of h_u and of z.
        ffn_size: The width of Eq. 11's hidden layers.
        n_layers: LightGCN's.
        reg_weight: Of the squared weights, in Eq. 15.
        dropout_prob: In Eq. 11.
        id_dropout: The chance that training hides a LightGCN vector from Eq. 14.
        use_titles: Whether an item's title stands beside its text, and a user's latest titles
            beside each of their personas.
        train_epochs: Limits on the epochs of the phases SOURCE and TARGET.
        pretrain: For the two LightGCN stages.
        transfer_weight: λ of Eq. 16.
        temperature: τ of Eq. 13.
        doppelganger: Whether Eq. 12 attends over all source users, or the same user alone.
        transfer: The doppelganger, or one of Figure 4's direct alignments.
        aggregation: Eq. 10, or one of Table 5's alternatives.
        masked_criteria: Personas to leave out.
    """

    train_neg_sample_args: FiveNegatives = FiveNegatives()
    recent_share: Share = 0.8
    learning_rate: PositiveFloat = 5e-4
    embedding_size: PositiveInt = 128
    ffn_size: PositiveInt = 256
    n_layers: NonNegativeInt = 3
    reg_weight: NonNegativeFloat = 1e-3
    dropout_prob: Dropout = 0.1
    id_dropout: Dropout = 0.5
    use_titles: bool = True
    train_epochs: PhaseList = []
    pretrain: Pretraining = Pretraining()
    transfer_weight: NonNegativeFloat = 1.3
    temperature: PositiveFloat = 0.4
    doppelganger: Literal["all_users", "same_user"] = "all_users"
    transfer: Literal["doppelganger", "direct_id", "direct_persona", "direct_both"] = "doppelganger"
    aggregation: Literal["attention", "mean", "concat"] = "attention"
    masked_criteria: Annotated[list[Criterion], Listed] = []

    reads_personas = True
    # The paper's appendix A.1.
    space = {
        "dropout_prob": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7],
        "reg_weight": [1e-4, 5e-4, 1e-3, 5e-3],
        **NEGATIVES_SPACE,
    }

    @property
    def reads_titles(self) -> tuple[Role, ...]:
        return ("source", "target") if self.use_titles else ()

    @classmethod
    def defaults_for(cls, settings: PrepSettings) -> dict[str, Any]:
        # Only at a cutoff is the test known to come after everyone's training.
        defaults: dict[str, Any] = {} if settings.split.method == "cutoff" else {"recent_share": 0}
        # Titles need one encoder for all domains.
        brought = {bool(settings.vectors_of(d.dataset).item_vectors) for d in settings.domains}
        return defaults | ({"use_titles": False} if len(brought) > 1 else {})

    def phase_epochs(self, phase: str) -> int:
        """The most epochs that the `phase` SOURCE or TARGET takes."""
        return dict(parse_phases(self.train_epochs)).get(phase, self.epochs)

    def without_source(self) -> dict[str, Any]:
        return {"transfer_weight": 0} if self.transfer_weight else {}

    def check(self, settings: PrepSettings) -> None:
        if self.masked_criteria and settings.persona.style != "multi":
            raise InputError(
                "masked_criteria needs a persona for each: set persona.style to multi."
            )
        kinds = tuple(kind for kind, _ in parse_phases(self.train_epochs))
        if kinds not in ((), PHASES[:1], PHASES[1:], PHASES):
            raise InputError(
                "train_epochs: MultiTAP trains in SOURCE and then in TARGET, as in "
                "[SOURCE:50, TARGET:100]."
            )
