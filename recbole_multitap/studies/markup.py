"""A report's sections as HTML, Markdown and LaTeX. All text in them stays text."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING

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
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2933; background: #fff; max-width: 68rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d9dee3 }
p { max-width: 48rem }
img { display: block; max-width: 100%; margin: 1rem 0 }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; text-align: right; border-bottom: 1px solid #e4e7eb }
th { border-bottom: 2px solid #9aa5b1; vertical-align: bottom }
td + td { white-space: nowrap }
th:first-child, td:first-child { text-align: left; padding-left: 0; max-width: 26rem }
"""


def page(title: str, sections: Sequence["Section"], files: Mapping[str, bytes]) -> str:
    """One file with no script, that loads nothing. `files` hold the figures' PNGs."""
    lines = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n<h1>{escape(title)}</h1>",
    ]
    for section in sections:
        lines.append(f"<h2>{escape(section.heading)}</h2>")
        if section.table:
            lines.append("<div><table>")
            for number, row in enumerate(section.table):
                tag = "td" if number else "th"
                cells = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
                lines.append(f"<tr>{cells}</tr>")
            lines.append("</table></div>")
        lines += [f"<p>{escape(note)}</p>" for note in section.notes]
        for name in section.figures:
            png = files[f"{name}.png"]
            # Its header has its width, which is drawn at twice a screen's resolution.
            width, label = int.from_bytes(png[16:20]) // 2, escape(name.replace("_", " "))
            source = f"data:image/png;base64,{b64encode(png).decode()}"
            lines.append(f'<img alt="{label}" width="{width}" src="{source}">')
    return "\n".join([*lines, "</html>\n"])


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
