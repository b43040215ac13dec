"""Which models run on which directions. A label is `MODEL` or `MODEL/key=value`, as in compare."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from benchmarks.accuracy import directions
from benchmarks.accuracy.directions import DEPARTMENTS, EIGHT, NOISE, Direction
from recbole_multitap.models.multitap_plus.config import Part as PlusPart
from recbole_multitap.studies.ablations import ABLATIONS

PLUS, PAPER, PEER = "MultiTAPPlus", "MultiTAP", "RecTools"
NO_SOURCE, NO_TRANSFER = f"{PLUS}/without=source", f"{PAPER}/transfer_weight=0"
# Ends the label of a baseline whose half-life is chosen by replaying periods before the cutoff.
SHORT_HORIZON = "/short_horizon"

_QUICK = ["Pop", "RecentPop", "TextKNN", "UserKNN", "EASE", "CrossEASE"]
# As MultiTAP trains it first, so that what recent draws earn is not credited to the personas.
RECENT_LIGHTGCN = "LightGCN/recent_share=0.8/train_neg_sample_args.sample_num=5"
BASELINES = [*_QUICK, "iALS", "LightGCN", RECENT_LIGHTGCN]
_SHORT = [model + SHORT_HORIZON for model in ("RecentPop", "UserKNN")]
UPDATED_BASELINES = [*_SHORT, *_QUICK[1:], "iALS", "LightGCN"]
PUBLISHED_MODELS = [PLUS, "UserKNN", "CDIMF", "UniCDR"]
COMPETITORS = ["UserKNN", "LightGCN", "BPRMF", "NGCF", "SASRec"]
COMPETITORS += ["CDIMF", "CUT", "PPA", "DGCDR", "UniCDR"]

# The eight directions have no repeats, so that part is left out where there are some.
ABLATED = {part: f"{PLUS}/without={part}" for part in get_args(PlusPart) if part != "repeats"}
REPEAT_MODELS = [PLUS, f"{PLUS}/without=repeats", "PersonalPop", "RecentPop", "CrossEASE"]


def _reading(*kept: str) -> str:
    others = [name for name in directions.SEVERAL.sources if name not in kept]
    return f"{PLUS}/without_sources=[{','.join(others)}]"


SOURCE_SETS = {
    "No source": NO_SOURCE,
    **{name.capitalize(): _reading(name) for name in (NOISE, *DEPARTMENTS)},
    "All four": _reading(*DEPARTMENTS),
    "All four, and noise": PLUS,
}
PAPER_VARIANTS = {
    f"{name.capitalize()}: {row}": f"{PAPER}/{setting}={value}"
    for name, ablation in ABLATIONS.items()
    for row, (setting, value) in ablation.variants.items()
}


@dataclass(frozen=True)
class Part:
    """Each of `labels` on each of `directions`: at the cutoff, or `replayed` in a backtest. Those
    that are `slow` take hours there, and get one seed."""

    directions: Sequence[Direction]
    labels: Sequence[str]
    replayed: bool = False
    slow: Sequence[str] = ()


# In the order in which they run.
PARTS = {
    "directions": Part(EIGHT, [*_QUICK, PLUS, *BASELINES[len(_QUICK) :], PEER, PAPER]),
    "source": Part(EIGHT, [PLUS, NO_SOURCE]),
    "backtest": Part(EIGHT, [PLUS, *UPDATED_BASELINES], replayed=True),
    "published": Part(directions.PUBLISHED, PUBLISHED_MODELS, slow=["UniCDR"]),
    "doppelganger": Part(EIGHT, [PAPER, NO_TRANSFER]),
    "ablation": Part(EIGHT, [PLUS, *ABLATED.values()]),
    "sources": Part([directions.SEVERAL], list(SOURCE_SETS.values())),
    "repeats": Part([directions.REPEATS], REPEAT_MODELS),
    "claims": Part([directions.HAIR_SKIN], [PAPER, *PAPER_VARIANTS.values(), *COMPETITORS]),
}
