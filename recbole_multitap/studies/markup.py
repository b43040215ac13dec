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
        "→": r"$\to$",
    }
)
# A table with more is scaled to the width of the page.
_ROOMY_COLUMNS = 5


class Best(str):
    """A cell that is set in bold."""

    mark = "best"


class Second(str):
    """A cell that is underlined."""

    mark = "second"


def _marked(cell: str, text: str, forms: Mapping[str, str]) -> str:
    """The escaped `text` of `cell`, in the one of `forms` that its mark asks for."""
    return forms.get(getattr(cell, "mark", ""), "%s") % text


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


def _plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$])", r"\\\1", " ".join(text.split()))


def markdown_table(table: Sequence[Sequence[str]]) -> str:
    """`table` is rows of text, the header first."""
    forms = {"best": "**%s**", "second": "<u>%s</u>"}
    cells = ([_marked(c, _plain(c), forms) for c in row] for row in table)
    header, *rows = ["| " + " | ".join(row) + " |" for row in cells]
    return "\n".join([header, "|---|" + "--:|" * (len(table[0]) - 1), *rows])


def markdown(title: str, sections: Sequence["Section"]) -> str:
    blocks = [f"# {_plain(title)}"]
    for section in sections:
        blocks.append(f"## {_plain(section.heading)}")
        if section.table:
            blocks.append(markdown_table(section.table))
        blocks += map(_plain, section.notes)
    return "\n\n".join(blocks) + "\n"


def latex(title: str, sections: Sequence["Section"]) -> str:
    def plain(text: str) -> str:
        return " ".join(text.split()).translate(_LATEX)

    forms = {"best": r"\textbf{%s}", "second": r"\underline{%s}"}
    lines = [r"% Needs \usepackage{booktabs}.", "% With graphicx, wide tables fit the page."]
    lines.append(r"\providecommand{\resizebox}[3]{#3}")
    for section in sections:
        if not section.table:
            continue
        cells = ([_marked(c, plain(c), forms) for c in row] for row in section.table)
        header, *rows = [" & ".join(row) + r" \\" for row in cells]
        caption = " ".join([f"{title}: {section.heading}.", *section.notes])
        is_wide = len(section.table[0]) > _ROOMY_COLUMNS
        lines += [
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{plain(caption)}}}",
            *[r"\resizebox{\linewidth}{!}{%"] * is_wide,
            rf"\begin{{tabular}}{{l{'r' * (len(section.table[0]) - 1)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}" + "}" * is_wide,
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


def latex_document(title: str, sections: Sequence["Section"]) -> str:
    """The tables of `latex` as a document that compiles on its own."""
    preamble = [r"\documentclass{article}", r"\usepackage[margin=2cm]{geometry}"]
    preamble += [r"\usepackage{booktabs,graphicx}", r"\extrafloats{500}", r"\begin{document}"]
    return "\n".join([*preamble, latex(title, sections) + r"\end{document}", ""])
