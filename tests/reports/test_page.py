"""The evidence page, in Chromium where that is installed, and GraphML."""

import re

import networkx
import pytest
from support.browser import FITS, MARKUP, MISFITS
from support.sheets import saved

from tkgrl._utils.errors import printable
from tkgrl.forecasts.evidence import Answer, EvidencePath, Fact, Query, Step
from tkgrl.forecasts.forecast import Forecast
from tkgrl.reports.page import draw_times, evidence_page
from tkgrl.reports.sentences import shown_paths

LONG, ARABIC, CHINESE = (
    "Donaudampfschifffahrtsgesellschaft" * 5,
    "المملكة العربية السعودية",
    "中华人民共和国外交部",
)


def crossing(source, target, time):
    return Step("fact", target, [Fact(source, MARKUP, target, time)])


AWKWARD = Forecast(
    Query(ARABIC, MARKUP, None, "2024-01-08"),
    [
        Answer(LONG, 0.5, 0.1, 1.0, [EvidencePath(0.4, [crossing(ARABIC, LONG, "2024-01-07")])]),
        Answer(
            MARKUP,
            0.3,
            0.0,
            2.0,
            [
                EvidencePath(
                    0.2, [crossing(ARABIC, CHINESE, "2024-01-01"), crossing(CHINESE, MARKUP, "2024-01-05")]
                ),
                EvidencePath(0.1, [Step("jump", MARKUP, [])]),
            ],
        ),
        Answer(ARABIC, 0.1, 0.0, 1.0, [EvidencePath(0.1, [])]),
    ],
)


@pytest.mark.slow
@pytest.mark.parametrize("width", [340, 1200])
def test_awkward_names_stay_whole_and_stay_text(width, page):
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(AWKWARD.to_html())
    for summary in page.locator("details:not([open]) > summary").element_handles():
        summary.click()
    assert page.evaluate(MISFITS) == FITS
    assert not page.locator("img, script, link").count()
    text = page.inner_text("body")
    assert all(printable(name) in text for name in (MARKUP, LONG, ARABIC, CHINESE))
    assert f"3. {ARABIC}" in text
    assert "All other answers\n10.00%" in text


@pytest.mark.slow
def test_the_check_for_overprinting_can_fail(page):
    page.set_content('<p>under</p><p style="margin-top: -2.1em">over</p><p>clear</p>')
    assert page.evaluate(MISFITS)["overprinted"] == ["under", "over"]


@pytest.mark.slow
def test_a_low_answer_opens_where_it_is_by_the_keyboard(trained, page):
    forecast = trained("pathsum").explain("Alderbay", "Invite", top=20, paths=10)
    page.set_content(forecast.to_html())
    for _ in range(15):
        page.keyboard.press("Tab")
    answer = page.locator("details").nth(14)
    place = answer.bounding_box()["y"]
    page.keyboard.press("Enter")
    assert answer.bounding_box()["y"] == place
    assert 0 <= place < 800
    assert 0 < answer.locator(".picture").bounding_box()["y"] - place < 120
    listed = sum(len(own.paths) for own in forecast.answers)
    assert 20 <= page.locator(".path").count() < listed
    assert not re.search(r"[0-9]e[+-]0", page.inner_text("body"))


@pytest.mark.slow
def test_paper_has_all_paths_and_clues_and_is_never_dark(trained, page):
    page.set_content(trained("cluster").explain("Alderbay", "Invite").to_html())
    shown = "[...document.querySelectorAll('.facts li')].map(fact => fact.checkVisibility())"
    paper = "getComputedStyle(document.body).backgroundColor"
    page.emulate_media(color_scheme="dark")
    assert not all(page.evaluate(shown))
    assert page.evaluate(paper) == "rgb(20, 24, 30)"
    page.emulate_media(media="print")
    assert all(page.evaluate(shown))
    assert page.evaluate(paper) == "rgb(255, 255, 255)"
    assert page.locator(".clues li").count()


@pytest.mark.slow
def test_a_watchlist_starts_with_an_overview(trained, page):
    run = trained("titer")
    rows = [(name, "Invite", "2024-02-01") for name in list(run.dataset.entities)[:22]]
    found = list(run.watch(rows, top=5, paths=3))
    page.set_content(evidence_page(found))
    row = page.locator(".overview tbody tr").nth(21)
    assert found[21].answers[0].name in row.inner_text()
    assert page.locator("main").inner_text().count("training period") == 1
    assert page.locator(row.locator("a").get_attribute("href")).inner_text().count(rows[21][0])
    assert page.evaluate(MISFITS) == FITS
    assert not page.locator("details[open]").count()


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["pathsum", "titer", "cluster"])
def test_each_agents_page_holds_its_facts_and_needs_nothing_else(agent, trained, cli, tmp_path):
    page, graph = tmp_path / "new" / "why.html", tmp_path / "why.graphml"
    query = ("--subject", "Alderbay", "--relation", "Invite", "--html", page, "--graphml", graph)
    assert cli("explain", trained(agent).path, *query)[0] == 0
    forecast, source = trained(agent).explain("Alderbay", "Invite"), page.read_text(encoding="utf-8")
    assert not re.search(r"https?:|src=|href=|url\(|<script", source)
    assert "(synthetic)" in source
    words = " ".join(re.sub("<[^>]*>", " ", source).split())
    facts = [
        fact
        for a in forecast.answers
        for path in shown_paths(a)[0]
        for step in path.steps
        for fact in step.facts
    ]
    assert facts
    assert all(f"{f.time} {f.subject} {f.relation} {f.object}" in words for f in facts)
    exported, expected = networkx.read_graphml(graph, force_multigraph=True), forecast.to_networkx()
    assert sorted(exported.edges(data="probability")) == sorted(expected.edges(data="probability"))


def test_the_timeline_is_on_a_log_scale():
    axis = draw_times(AWKWARD)  # One plus the ages: 2, then 8 and 4.
    assert axis.marks == [
        {"2024-01-07": pytest.approx(200 / 3)},
        {"2024-01-01": 0, "2024-01-05": pytest.approx(100 / 3)},
        {},
    ]


def test_hourly_facts_spread_over_the_timeline():
    hours = [f"2024-01-0{1 + hour // 24}T{hour % 24:02}:00" for hour in range(0, 96, 4)]
    path = EvidencePath(1, [Step("fact", "B", [Fact("A", "r", "B", hour) for hour in hours])])
    axis = draw_times(Forecast(Query("A", "r", None, "2024-01-05T00:00"), [Answer("B", 1, 0, 1, [path])]))
    assert list(axis.marks[0].values()) == pytest.approx([100 * n / 24 for n in range(24)])


def test_graphml_stays_well_formed():
    graph = networkx.parse_graphml(AWKWARD.to_graphml())
    assert set(graph) == {printable(name) for name in (MARKUP, LONG, ARABIC, CHINESE)}


@pytest.mark.slow
def test_a_page_never_replaces_other_data(trained, refused, tmp_path):
    data = saved(tmp_path / "events.csv", "precious")
    query = ("--subject", "Alderbay", "--relation", "Invite")
    assert "not replaced" in refused("explain", trained("titer").path, *query, "--html", data)
    assert data.read_text() == "precious"
