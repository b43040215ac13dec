"""The paper's preservation heatmaps (Figures 2 and 6) and shift chart (Figure 1)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from dataset_prep.personas.heterogeneity import LEVELS
from recbole_multitap.studies.figures import BLUE, ORANGE, wrapped

# Points of a ratio above or below chance at which the colour is full.
_FULL_COLOUR = 30
_THIN = "#d9d9d9"
_LEVEL_COLOURS = dict(zip(LEVELS, (BLUE, "#c9ced4", ORANGE), strict=True))


def heatmaps(kept: pd.DataFrame, names: Sequence[str], min_support: int, title: str) -> Figure:
    """A panel for each level, from the result of `preservation`."""
    count = len(names)
    side = max(0.46 * count, 1.8)
    figure = Figure((2.9 + 3 * side, 1.1 + side))
    figure.suptitle(f"{title}. Level kept, % (by chance), users")
    panels = figure.subplots(1, 3, sharey=True)
    # Numbers head the columns, so that long names need neither turning nor room.
    numbers = [str(place + 1) for place in range(count)]
    places = {name: place for place, name in enumerate(names)}
    kept = kept[kept.base.isin(names) & kept.compared.isin(names)]
    for axes, level in zip(panels, LEVELS, strict=True):
        excess, is_thin = np.full((2, count, count), np.nan)
        for cell in kept[kept.level == level].itertuples():
            row, column = places[cell.base], places[cell.compared]
            above, is_firm = 100 * (cell.ratio - cell.chance), cell.support >= min_support
            (excess if is_firm else is_thin)[row, column] = above
            colour = "#777" if not is_firm else "white" if abs(above) > 19 else "black"
            text = f"{100 * cell.ratio:.0f} ({100 * cell.chance:.0f})\n{cell.support:,}"
            label = axes.text(column, row, text, ha="center", va="center", size=6.5, color=colour)
            label.set_in_layout(False)
        axes.imshow(is_thin, ListedColormap([_THIN]))
        image = axes.imshow(excess, "RdBu", vmin=-_FULL_COLOUR, vmax=_FULL_COLOUR)
        axes.set(title=f"{level} in the base category", xlabel="Compared category")
        axes.set_xticks(range(count), numbers)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    labels = [f"{name}  {number}" for name, number in zip(wrapped(names, 24), numbers, strict=True)]
    panels[0].set_yticks(range(count), labels)
    panels[0].set_ylabel("Base category")
    figure.colorbar(image, ax=panels, shrink=0.8, pad=0.01, label="Points above chance")
    return figure


def shift_chart(moved: pd.DataFrame, names: Sequence[str], title: str) -> Figure:
    """A panel for each level, from the result of `shifts`."""
    names = [name for name in names if name in set(moved.base)]
    figure = Figure((9, 1.5 + 0.34 * len(names)))
    figure.suptitle(f"{title}. Level in the other categories")
    panels = figure.subplots(1, 3, sharey=True)
    for axes, level in zip(panels, LEVELS, strict=True):
        shares = 100 * moved[moved.level == level].set_index("base")[LEVELS].reindex(names)
        shares = shares.fillna(0)
        starts = shares.cumsum(axis=1) - shares
        for found, colour in _LEVEL_COLOURS.items():
            bars = axes.barh(range(len(names)), shares[found], left=starts[found], color=colour)
            bars.set_label(found)
            texts = [f"{share:.0f}" if share >= 9 else "" for share in shares[found]]
            ink = "black" if found == "Middle" else "white"
            axes.bar_label(bars, texts, label_type="center", color=ink, size=8)
        axes.set(title=f"{level} in the base category", xlabel="Users (%)", xlim=(0, 100))
    panels[0].set_yticks(range(len(names)), wrapped(names, 24))
    panels[0].invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
