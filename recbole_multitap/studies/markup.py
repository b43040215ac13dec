"""A report's sections as HTML, Markdown and LaTeX. All text in them stays text."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Template

if TYPE_CHECKING:
    from recbole_multitap.studies.report import Section

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
        **{"±": r"$\pm$", "†": r"$^\dagger$", "λ": r"$\lambda$", "τ": r"$\tau$"},
    }
)


def page(title: str, sections: Sequence["Section"], files: Mapping[str, bytes]) -> str:
    """One file with no script, that loads nothing. `files` hold the figures' PNGs."""
    figures = {name: files[f"{name}.png"] for section in sections for name in section.figures}
    # A PNG's header has its width, which is drawn at twice a screen's resolution.
    images = {
        name: {"width": int.from_bytes(png[16:20]) // 2, "data": b64encode(png).decode()}
        for name, png in figures.items()
    }
    source = Path(__file__).with_name("page.html").read_text("utf-8")
    template = Template(source, autoescape=True, trim_blocks=True, keep_trailing_newline=True)
    return template.render(title=title, sections=sections, images=images)


def markdown(title: str, sections: Sequence["Section"]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$])", r"\\\1", " ".join(text.split()))

    blocks = [f"# {plain(title)}"]
    for section in sections:
        blocks.append(f"## {plain(section.heading)}")
        if section.table:
            header, *rows = ["| " + " | ".join(map(plain, row)) + " |" for row in section.table]
            rule = "|---|" + "--:|" * (len(section.table[0]) - 1)
            blocks.append("\n".join([header, rule, *rows]))
        blocks += map(plain, section.notes)
    return "\n\n".join(blocks) + "\n"


def latex(title: str, sections: Sequence["Section"]) -> str:
    def plain(text: str) -> str:
        return " ".join(text.split()).translate(_LATEX)

    lines = [r"% Needs \usepackage{booktabs}."]
    for section in sections:
        if not section.table:
            continue
        header, *rows = [" & ".join(map(plain, row)) + r" \\" for row in section.table]
        caption = " ".join([f"{title}: {section.heading}.", *section.notes])
        lines += [
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{plain(caption)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(section.table[0]) - 1)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"
