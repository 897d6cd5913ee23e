"""Seeded stories of misbehaving agents and faults. bench/stories.py plays any number more."""

import pytest

from bench.campaign.mutations import MUTATIONS, mutated
from tests.support.payouts.stage import Stage
from tests.support.payouts.stories import Story, draw_story

# In these, Redis is wound back at an awkward moment, a worker thaws long after it lost its case, a
# poll fails late, or Redis loses an undo that did nothing.
RARE = (36, 41, 133, 134, 136, 193, 81374, 81533)
SEEDS = {"sqlite": (*range(1, 25), *RARE), "postgres": range(101, 111)}


@pytest.mark.parametrize("database", SEEDS)
def test_no_effect_is_repeated_or_forgotten(request, database):
    with Stage(
        request.getfixturevalue("postgres_url") if database == "postgres" else None
    ) as stage:
        for story in map(draw_story, SEEDS[database]):
            outcome = stage.play(story)
            assert not outcome.findings, outcome.report(story)


def test_a_story_that_was_printed_plays_the_same_again():
    story = draw_story(2)
    with Stage() as stage:
        first, again = stage.play(story), stage.play(Story.from_json(story.as_json()))
    assert first.seen["effects"] and first.seen["lease_expired"]
    assert first.lines == again.lines


@pytest.mark.parametrize("name", MUTATIONS)
def test_each_mutation_still_applies(name):
    for file, text in mutated(name).items():
        assert file.endswith(".lua") or compile(text, file, "exec")
