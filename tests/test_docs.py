"""The manual keeps up with the code."""

import inspect
import re
from pathlib import Path

import pytest

import recbole_multitap

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
INTERNAL = {"with_contents"}
PUBLIC = {name: getattr(recbole_multitap, name) for name in recbole_multitap.__all__} | {
    f"Run.{name}": member
    for name, member in vars(recbole_multitap.Run).items()
    if not name.startswith("_") and name not in INTERNAL
}


@pytest.mark.parametrize("name", [n for n, member in PUBLIC.items() if inspect.isfunction(member)])
def test_the_api_reference_has_every_parameter_and_what_is_returned(name):
    page = (ROOT / "docs/api.md").read_text("utf-8")
    section = page.split(f"\n### `{name}`\n")[1].split("\n##")[0]
    first_cells = " ".join(re.findall(r"^\| ([^|]+)", section, re.MULTILINE))
    parameters = inspect.signature(PUBLIC[name]).parameters.keys() - {"self"}
    assert {found for found in parameters if f"`{found}`" not in first_cells} == set()
    assert "Returns" in section


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
