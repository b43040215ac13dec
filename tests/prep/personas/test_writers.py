"""The template writer, in its three styles."""

import pandas as pd

from dataset_prep.config.persona import PersonaSettings
from dataset_prep.personas.database import CRITERIA, build_database, describe_items
from dataset_prep.personas.evidence import Evidence
from dataset_prep.personas.template import TemplateWriter, write_personas


def write(**settings):
    items = pd.DataFrame(
        {
            "category": ["Tea", "Tea", "Jam"],
            "price": [2.0, 4.0, None],
            "train_rating": [5.0, 3.0, 1.0],
            "train_count": [2, 1, 1],
        },
        index=pd.Index(["a", "b", "c"], name="item_id"),
    )
    rows = pd.DataFrame(
        [("ann", "a", 1, 5), ("ann", "b", 2, 3), ("ann", "c", 3, 1), ("bob", "a", 1, 5)],
        columns=["user_id", "item_id", "timestamp", "rating"],
    ).assign(learnt=True)
    items = describe_items(items, rows, "pantry", "training")
    evidence = Evidence("pantry", rows, items, build_database(rows, items))
    (writing,) = TemplateWriter(PersonaSettings(**settings)).write([evidence])
    return writing


def test_every_level_of_every_criterion_reads_differently():
    texts = set()
    for level in ("Low", "Middle", "High"):
        levels = {name: {"Tea": level} for name in CRITERIA} | {"diversity": level}
        texts |= set(write_personas(levels).values())
    assert len(texts - {None}) == 15


def test_each_category_stands_beside_its_level_and_is_only_text():
    many = {f"Kind {number:02}": "Low" for number in range(20)}
    personas = write_personas({"price": many | {"{0} %s": "High"}})
    premium, *cheap = personas["price"].split(". ")
    assert "premium" in premium and premium.endswith("in {0} %s")
    assert all("cheap" in sentence for sentence in cheap)
    assert all(" ".join(cheap).count(name) == 1 for name in many)
    assert [name for name, text in personas.items() if text] == ["price"]


def test_the_description_leads_with_the_most_chosen_category():
    assert write().description.endswith("pantry domain, where people mostly choose Tea; Jam.")


def test_single_processed_holds_all_five_personas_in_one():
    five = write().personas["ann"]
    assert write(style="single_processed").personas["ann"] == {"overall": " ".join(five.values())}


def test_single_raw_gives_the_latest_values_and_invents_none():
    jam = "Chose 1 in Jam, rating 1.0, popularity 1, own rating 1.0."
    tea = "Chose 2 in Tea, price 3.00, rating 4.0, popularity 2, own rating 4.0."
    assert write(style="single_raw").personas["ann"] == {"overall": f"{jam} {tea}"}
    assert write(style="single_raw", history=1).personas["ann"] == {"overall": jam}
