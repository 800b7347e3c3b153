"""The explorer's screens, as a person uses them in Chromium."""

import re
import threading
from collections import Counter
from urllib.parse import urlencode

import pytest
from support.browser import FITS, MARKUP, MISFITS, UNFOLD
from support.raids import BLUES, DAYS, DOCK, FARM, MILL, RAIDS, REDS
from support.serving import ASKED, ROWS, call, serving
from support.sheets import saved

import tkgrl
from tkgrl._utils import progress
from tkgrl._utils.errors import printable
from tkgrl.forecasts.predictor import Predictor

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")]

PERSIAN = "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645"  # It has a joiner without width.
ODD = [PERSIAN, "中华人民共和国外交部", "Donaudampfschifffahrtsgesellschaft" * 4, "Curaçao", MARKUP]


def visit(page, port, route="/", **asked):
    page.goto(f"http://127.0.0.1:{port}{route}?{urlencode(asked, doseq=True)}")


def follow(page, control):
    with page.expect_navigation():
        control.click()


def field(page, name):
    return page.locator(f"form [name={name}]")


def submit(page, **typed):
    for name, value in typed.items():
        field(page, name).fill(value)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def unfolded(page):
    return page.locator("details.answer[open] .who bdi").all_inner_texts()


@pytest.fixture(scope="module")
def odd_port(trained, tmp_path_factory):
    """A trained run, and a table of long and non-Latin names with a row that is left out."""
    kinds = ["協議する", "Express_intent_to_engage_in_diplomatic_cooperation_(such_as_policy_support)"]
    rows = [(ODD[n % 5], kinds[n % 2], ODD[(n + 1 + n % 3) % 5], DAYS[n // 2]) for n in range(120)]
    file = tmp_path_factory.mktemp("odd") / "odd.csv"
    saved(file, [("sender", "kind", "receiver", "date"), *rows, ("", kinds[0], ODD[0], DAYS[0])])
    table = tkgrl.without_training(file, columns="sender,kind,receiver,date")
    with serving({"table": table, "run": trained("pathsum")}) as port:
        yield port


@pytest.mark.parametrize(
    ("route", "asked", "words"),
    [
        ("/", {}, "Left out: 1 with an empty subject or object"),
        ("/", {"subject": PERSIAN, "relation": "協議する"}, f"{PERSIAN} as sender"),
        ("/history", {"entity": ODD[2]}, "as the sender"),
        ("/outlook", {"within": "3d", "top": 3, "time": DAYS[50]}, "What then happened"),
        ("/learned", {}, "It has not been trained"),
        ("/docs", {}, "/api/explain"),
        ("/", {"run": "run"}, "demo (synthetic)"),
        ("/", {"run": "run", "subject": "Alderbay", "relation": "Invite"}, "By way of"),
        ("/history", {"run": "run", "entity": "Alderbay"}, "Its commonest partners"),
        ("/outlook", {"run": "run", "top": 2, "within": 1, "subject": "Alderbay"}, "What changed since"),
        ("/learned", {"run": "run", "relation": "Pay"}, "Updates of its weights"),
    ],
)
def test_each_screen_fits_a_phone_a_desk_and_paper(route, asked, words, odd_port, page):
    visit(page, odd_port, route, **asked)
    page.evaluate(UNFOLD)
    assert words in page.inner_text("main")
    assert "\\u200c" not in page.inner_text("body")
    assert not page.locator("main :is(img, script)").count()
    for width, media in ((390, "screen"), (1280, "screen"), (720, "print")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.evaluate(MISFITS) == FITS, (width, media)
    assert not page.locator(".menu").is_visible()
    # So that it works behind any prefix of the path.
    assert not re.search(r'(href|src|action)="/', page.content())


def test_a_person_asks_looks_back_strikes_out_and_saves(port, page):
    visit(page, port, utm_source="mail", fbclid="x")
    field(page, "subject").press_sequentially("red")
    page.locator("#subject-names option:only-child").wait_for(state="attached")
    name = page.locator("#subject-names option").get_attribute("value")
    submit(page, subject=name, relation="raid", time=DAYS[96])
    first = page.locator(".answer").first
    assert MILL in first.locator(".who:has(mark)").inner_text()
    assert f"What then happened: {MILL}" in page.inner_text("header")
    assert printable(MARKUP) in page.inner_text("main")

    follow(page, first.get_by_role("link", name="Strike out").first)
    assert REDS in page.locator("del").inner_text()
    assert "was " in page.locator(".who").first.inner_text()
    with page.expect_download() as download:
        page.get_by_role("link", name="Save this page").click()
    offline = download.value.path().read_text(encoding="utf-8")
    assert "<del>" in offline
    assert not re.search("<(a|script|form)[ >]", offline)

    follow(page, page.get_by_role("link", name=DAYS[92]).first)
    assert page.inner_text("h1") == f"{REDS} and {MILL}"
    assert "48 facts" in page.inner_text("header")
    follow(page, page.get_by_role("link", name="Towards whom next?"))
    assert DAYS[96] in page.inner_text("header")


def test_the_view_outlasts_a_reload_a_strike_a_slip_and_back(port, page):
    visit(page, port, **ASKED)
    assert unfolded(page) == [MILL]
    for name in (MILL, MARKUP, DOCK):
        page.locator("summary", has_text=printable(name)).click()
    page.wait_for_url("**Dock*")
    opened = sorted([DOCK, printable(MARKUP)])
    page.reload()
    assert sorted(unfolded(page)) == opened

    odd = page.locator(".answer", has=page.locator("summary", has_text=printable(MARKUP)))
    follow(page, odd.get_by_role("link", name="Strike out").first)
    assert sorted(unfolded(page)) == opened
    assert 0 <= odd.bounding_box()["y"] + 1 < 800
    struck = page.inner_text("main")

    submit(page, time=DAYS[99], subject="<b>Reds (North)")
    assert "Unknown entity '<b>Reds" in page.locator(".field:has([name=subject]) [role=alert]").inner_text()
    assert [field(page, name).input_value() for name in ("subject", "time")] == ["<b>Reds (North)", DAYS[99]]
    follow(page, page.get_by_role("link", name=f"Use {REDS}"))
    assert (page.locator("del").count(), sorted(unfolded(page))) == (1, opened)

    page.go_back()
    page.go_back()
    assert page.inner_text("main") == struck
    assert [field(page, name).input_value() for name in ("subject", "time")] == [REDS, ""]
    follow(page, page.get_by_role("link", name="Restore"))
    assert (page.locator("del").count(), sorted(unfolded(page))) == (0, opened)


def test_a_fact_is_supposed_and_taken_back(runs, port, page):
    visit(page, port, **ASKED)
    before = page.inner_text("main")
    page.get_by_text("Suppose a fact").click()
    submit(page, suppose_subject=REDS.lower(), suppose_relation="raid", suppose_object="Farm")
    follow(page, page.locator(".field:has([name=suppose_object])").get_by_role("link", name=f"Use {FARM}"))
    assert " ".join(page.inner_text("header li").split()).startswith(
        f"{DAYS[99]} {REDS} raid {FARM} supposed"
    )
    fact = ASKED | {"object": FARM, "time": DAYS[99]}
    [answer] = runs["pathsum"].what_if([fact]).predict(**ASKED, answer=FARM).answers
    assert f"{answer.probability:.2%}" in page.locator("summary", has_text=FARM).inner_text()
    follow(page, page.get_by_role("link", name="Take back"))
    assert page.inner_text("main") == before


def test_a_link_strikes_the_same_fact_after_the_table_has_grown(page):
    earlier = [("Aaa", "annex", "Abb", "2023-12-25")]  # It moves the id of every name, and every step.
    with serving({"events": tkgrl.without_training(ROWS)}) as port:
        visit(page, port, **ASKED)
        follow(page, page.get_by_role("link", name="Strike out").first)
        view, struck = page.url.partition("?")[2], page.inner_text("header li")
    with serving({"events": tkgrl.without_training(earlier + ROWS)}) as port:
        page.goto(f"http://127.0.0.1:{port}/?{view}")
        assert page.inner_text("header li") == struck
        assert DAYS[98] in struck
        visit(page, port, **ASKED, strike="3-0-2-98")
        assert "must name a fact" in page.get_by_role("alert").inner_text()
        follow(page, page.get_by_role("link", name="Go on without"))
        assert unfolded(page) == [MILL]


def test_on_two_sided_data_without_a_relation_a_right_answer_is_marked(page, tmp_path):
    rows = [(n % 3, (n % 3 + n // 3 % 2) % 3, DAYS[n // 3]) for n in range(90)]
    file = saved(tmp_path / "views.csv", [("user", "item", "date"), *rows])
    with serving({"views": tkgrl.without_training(file, columns="user,item,date", two_sided=True)}) as port:
        visit(page, port, subject=1, time=DAYS[20])
        assert page.locator(".who:has(mark) bdi").all_inner_texts() == ["1 (object)"]
        assert page.locator("form > .fields label").all_inner_texts() == [
            "Subject: user",
            "Object: item",
            "On",
        ]
        assert "links" not in page.inner_text("main")
        follow(page, page.locator(".answer[open]").get_by_role("link", name="Strike out").first)
        assert "1 fact struck out" in page.inner_text("main")


def test_two_runs_are_aligned_by_answer(runs, port, page):
    visit(page, port, **ASKED, top=2)
    field(page, "beside").select_option("ftag")
    follow(page, page.get_by_role("button", name="Ask"))
    rows = page.locator(".compared tbody tr").all()
    assert len(rows) >= 2
    for row in rows:
        [name] = [
            own for own in runs["ftag"].dataset.entities if printable(own) == row.locator("th").inner_text()
        ]
        own = [runs[run].predict(**ASKED, answer=name).answers[0] for run in ("pathsum", "ftag")]
        for cell, answer, other in zip(row.locator("td").all_inner_texts(), own, own[::-1], strict=True):
            assert f"rank {answer.rank}" in cell
            assert ("▲" in cell) == (answer.rank < other.rank)
    assert page.evaluate(MISFITS) == FITS


def test_a_few_keys_get_around(port, page):
    visit(page, port, **ASKED)
    for key in ("j", "j", "j", "k", "Enter"):
        page.keyboard.press(key)
    assert unfolded(page) == page.locator(".answer .who bdi").all_inner_texts()[:2]
    page.keyboard.press("/")
    page.keyboard.type(BLUES)
    submit(page)
    assert BLUES in page.inner_text("h1")


def test_a_slow_page_shows_its_progress_and_a_late_fault_beside_its_field(port, page, monkeypatch):
    may_end, totals = threading.Event(), Predictor._with_columns

    def slowly(*given):
        with progress.bar("pondering", 4, " thoughts") as bar:
            bar.update()
            may_end.wait(60)
        return totals(*given)

    monkeypatch.setattr(Predictor, "_with_columns", slowly)
    page.goto(f"http://127.0.0.1:{port}/outlook?within=3d&by=region", wait_until="commit")
    working = page.locator(".working:visible")
    assert "Pondering" in working.inner_text()
    assert working.locator("progress").get_attribute("value") == "0.25"
    may_end.set()
    assert "without a column 'region'" in page.locator(".field:has([name=by]) [role=alert]").inner_text()
    assert (working.count(), page.title()) == (0, "No answer")


def test_an_earlier_outlook_says_what_happened_and_leads_on(port, page):
    visit(page, port, "/outlook", within="2d", time=DAYS[80], by="object", subject=REDS)
    window = [row for row in ROWS if row[3] in DAYS[80:82]]
    assert f"Only events where the subject is {REDS!r}" in page.inner_text("header")
    marks = {
        event.locator("bdi").last.inner_text(): event.locator("mark").inner_text()
        for event in page.locator(".overleaf summary:has(.relation :text-is('raid'))").all()
    }
    assert (
        {name for name, mark in marks.items() if mark == "happened"} == {row[2] for row in window} == {MILL}
    )
    assert marks[DOCK] == "did not happen"
    counts = Counter([row[2] for row in window] + ["All"] * len(window))
    for card in page.locator(".total").all():
        assert card.locator("mark").inner_text() == f"it was {counts[card.locator('h3').inner_text()]}"
    page.locator(".overleaf summary", has_text=MILL).first.click()
    assert "It has happened before: 41 times on 40 dates" in page.inner_text(".overleaf [open]")
    follow(page, page.locator(".overleaf [open]").get_by_role("link", name="The history of these two"))
    assert "40 facts" in page.inner_text("header")


def test_what_a_run_has_learned_is_what_its_commands_say_and_opens_examples(trained, odd_port, page):
    run = trained("pathsum")
    visit(page, odd_port, "/learned", run="run", relation="pay")
    accuracy = page.locator(".columns tbody td:last-child").all_inner_texts()
    assert accuracy == [
        f"{100 * own['mrr']:.1f}" for own in (run.metrics["test"], *run.metrics["baselines"].values())
    ]
    assert page.locator(".plot circle").count() == len(run.curve)
    [rule, *_] = next(own for own in run.patterns() if own["relation"] == "Pay")["patterns"]
    first = page.locator(".rules tbody tr").first
    assert '"Order goods from" from X to the answer' in first.inner_text()
    assert f"{rule['support']} of {rule['cases']}" in first.inner_text()
    test = run.evaluate(misses=True)["test"]
    shares = [f"{about['queries'] / test['queries']:.1%}" for about in test["miss_causes"].values()]
    assert page.locator(".cause b").all_inner_texts() == shares

    follow(page, first.get_by_role("link"))
    assert "Order goods from" in page.inner_text(".answer[open]:has(mark)")
    page.go_back()
    miss = next(iter(test["miss_causes"].values()))["examples"][0]
    follow(page, page.locator(".cause + .step a").first)
    assert unfolded(page) == [miss["top_answer"], miss[miss["side"]]]


def test_a_model_without_paths_or_baselines_says_what_it_lacks(port):
    status, text = call(port, "/learned", run="ftag")
    assert status == 200
    assert all(words in text for words in ("No baselines", "no rules to show", "Why it misses"))


def test_a_brief_from_after_the_last_row_has_no_changes():
    assert tkgrl.without_training(RAIDS).brief("2d", "2024-05-01", top=1).likeliest.changes is None
