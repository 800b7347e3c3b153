"""An answer's paths as one graph."""

from itertools import combinations, pairwise

import numpy as np
import pytest

from tkgrl.forecasts.evidence import Clue, EvidencePath, Fact, Step, Terms
from tkgrl.reports.pictures import clues_picture, paths_picture


def path(weight, *facts):
    """From A. Each fact is a text such as "Ar1B": its subject, relation, time and object."""
    steps, here = [], "A"
    for subject, relation, time, object_ in facts:
        here = object_ if subject == here else subject
        steps.append(Step("fact", here, [Fact(subject, relation, object_, int(time))]))
    return EvidencePath(weight, steps)


def names(drawing):
    return [box.text for box in drawing.boxes if box.link is None]


def test_shared_entities_and_steps_are_joined_and_weight_is_thickness():
    drawing = paths_picture(
        [path(0.3, "Ar1B", "Bs2D"), path(0.1, "Ar1B", "Dt3B"), path(0.4, "Du4A")], "A", Terms()
    ).wide
    assert names(drawing) == ["A", "B", "D"]
    lines = {line.link.label: line for line in drawing.lines}
    assert {label: (line.link.way, line.link.weight) for label, line in lines.items()} == {
        "r": ("forwards", pytest.approx(0.5)),
        "s": ("forwards", pytest.approx(0.375)),
        "t": ("backwards", pytest.approx(0.125)),
        "u": ("backwards", pytest.approx(0.5)),
    }
    assert lines["t"].thickness < lines["s"].thickness < lines["r"].thickness == lines["u"].thickness


def test_links_between_the_same_two_are_in_the_order_of_their_dates():
    picture = paths_picture([path(0.5, "Ar7B"), path(0.3, "As2B"), path(0.2, "Bt4A")], "A", Terms())
    assert [box.text for box in sorted(picture.wide.boxes, key=lambda box: box.y) if box.link] == list("str")
    assert [box.text for box in sorted(picture.tall.boxes, key=lambda box: box.x) if box.link] == list("str")


@pytest.mark.parametrize("seed", range(30))
def test_at_any_depth_no_boxes_overlap_and_each_arrow_points_at_its_object(seed):
    rng, paths, stated = np.random.default_rng(seed), [], {}
    for _ in range(rng.integers(1, 7)):
        stops, facts = ["A", *rng.choice(list("ABCDE"), rng.integers(0, 6)).tolist(), "Z"], []
        for ends in pairwise(stops):
            subject, object_ = ends[:: rng.choice([1, -1])]
            stated[relation := chr(0x400 + len(stated))] = subject, object_
            facts.append(f"{subject}{relation}{rng.integers(9)}{object_}")
        paths.append(path(rng.random(), *facts))
    picture = paths_picture(paths, "A", Terms())
    for drawing in (picture.wide, picture.tall):
        assert (names(drawing)[0], names(drawing)[-1], len(drawing.lines)) == ("A", "Z", len(stated))
        assert all(
            0 <= b.x <= drawing.width - b.width and 0 <= b.y <= drawing.height - b.height
            for b in drawing.boxes
        )
        assert all(
            abs(a.x - b.x) >= a.width or abs(a.y - b.y) >= a.height for a, b in combinations(drawing.boxes, 2)
        )
        for line in drawing.lines:
            x, y = map(float, line.arrow[1:].partition("L")[0].split())
            touched = [b.text for b in drawing.boxes if 0 <= x - b.x <= b.width and 0 <= y - b.y <= b.height]
            assert touched == [stated[line.link.label][1]]


def test_clues_that_did_not_matter_are_faint():
    facts = [Fact("A", "r", "B", 1), Fact("C", "s", "B", 1), Fact("A", "t", "D", 1)]
    drawing = clues_picture([Clue(1, facts, [0.02, 0.01, 0.0])], "A", Terms()).wide
    assert {line.link.label: line.link.is_faint for line in drawing.lines} == {
        "r": False,
        "s": False,
        "t": True,
    }
    assert names(drawing)[0] == "A"
