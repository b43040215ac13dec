"""The paper's ablations, each variant a plain setting of MultiTAP. Nothing heavy is imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from dataset_prep.errors import InputError
from recbole_multitap.config.files import ConfigFiles, merge
from recbole_multitap.models.multitap.config import Criterion
from recbole_multitap.runs.settings import load_settings
from recbole_multitap.studies.entries import Entry, plan_entry

REFERENCE = "MultiTAP"


@dataclass(frozen=True)
class Ablation:
    """`variants` give each row's setting and its value. A `curve` has numbers for row names."""

    heading: str
    variants: Mapping[str, tuple[str, Any]]
    curve: str | None = None


def _curve(heading: str, symbol: str, setting: str, values: Sequence[float]) -> Ablation:
    return Ablation(heading, {f"{value:g}": (setting, value) for value in values}, symbol)


ABLATIONS = {
    "personas": Ablation(
        "One persona or five (Table 4)",
        {
            "Single (Raw)": ("persona.style", "single_raw"),
            "Single (Proc.)": ("persona.style", "single_processed"),
            "Multi (Proc.)": ("persona.style", "multi"),
        },
    ),
    "aggregation": Ablation(
        "Aggregation of the personas (Table 5)",
        {
            "Mean": ("aggregation", "mean"),
            "Concatenation": ("aggregation", "concat"),
            "Self-attention": ("aggregation", "attention"),
        },
    ),
    "transfer": Ablation(
        "Transfer (Figure 4)",
        {
            "No transfer": ("transfer_weight", 0),
            "Direct-ID": ("transfer", "direct_id"),
            "Direct-Persona": ("transfer", "direct_persona"),
            "Direct-Both": ("transfer", "direct_both"),
            "Doppelganger, same user": ("doppelganger", "same_user"),
            "Doppelganger, all users": ("doppelganger", "all_users"),
        },
    ),
    "weight": _curve("Transfer weight (Figure 5)", "λ", "transfer_weight", [0, 0.1, 0.5, 1.3, 2]),
    "temperature": _curve("Temperature (Figure 5)", "τ", "temperature", [0.1, 0.2, 0.4, 0.6, 1]),
    "criteria": Ablation(
        "Each criterion left out",
        {
            "All five": ("masked_criteria", []),
            **{f"Without {name}": ("masked_criteria", [name]) for name in get_args(Criterion)},
        },
    ),
}


def plan_ablations(
    names: Sequence[str], seeds: int, config_files: ConfigFiles, overrides: Mapping[str, Any]
) -> tuple[list[Entry], dict[str, dict[str, str]]]:
    """The distinct entries, the reference first; and by ablation, each row's entry."""
    given = load_settings(config_files, {"model": REFERENCE, **overrides})
    reference, options = plan_entry(REFERENCE, seeds, given), given.options
    if given.model != REFERENCE:
        raise InputError(
            "ablate varies MultiTAP. For another model, give `multitap compare` its variants, as "
            "in --models=MultiTAPPlus,MultiTAPPlus/without=text."
        )
    if "transfer" in names and (
        options["transfer"] != "doppelganger" or not options["transfer_weight"]
    ):
        raise InputError(
            "The transfer's variants start from the doppelganger. Leave transfer unset, and "
            "transfer_weight above 0."
        )
    if "criteria" in names and given.persona.style != "multi":
        raise InputError(
            "One persona has no criteria to leave out. Name the other --ablations, or set "
            "persona.style to multi."
        )
    entries, rows = [reference], {}
    for name in names:
        labels = {}
        for row, (setting, value) in ABLATIONS[name].variants.items():
            label = f"{setting}={','.join(value) if isinstance(value, list) else value}"
            changes = merge(overrides, {"model": REFERENCE, setting: value})
            entry = plan_entry(label, seeds, load_settings(config_files, changes))
            same = [earlier for earlier in entries if earlier.runs == entry.runs]
            entries += [] if same else [entry]
            labels[row] = (same or [entry])[0].label
        rows[name] = labels
    # Each other style replaces the prepared personas, so those come last.
    return sorted(entries, key=lambda entry: entry.runs[0].persona != given.persona), rows
