"""The evidence page, in Chromium where that is installed, and GraphML."""

import html
import json
import os
import re
import shutil
import subprocess

import networkx
import pytest
from sheets import saved

from tkgrl.answering.forecast import Forecast
from tkgrl.core.errors import printable
from tkgrl.evidence.records import Answer, EvidencePath, Fact, Query, Step
from tkgrl.outputs.drawing import draw_times

MARKUP = '"><img src=x onerror=alert(1)></style><script>x</script>{{ 7*7 }}\x1b[2J\uffff'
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

# The page allows no script, so a frame around it does the looking.
INSPECTOR = """
<iframe src="page.html" width="WIDTH" height="800" onload="look(this.contentWindow)"></iframe>
<script>
function look(page) {
  const all = query => [...page.document.querySelectorAll(query)];
  const lit = () => all("svg g").map(path => page.getComputedStyle(path).opacity == "1");
  const seen = {lit: [lit()], text: page.document.body.innerText, foreign: all("img, script, link").length};
  all(".node.answer")[1].click();
  seen.lit.push(lit());
  seen.overflow = page.document.documentElement.scrollWidth - page.document.documentElement.clientWidth;
  const boxes = all(".node, .ticks time").map(node => node.getBoundingClientRect()).filter(box => box.width);
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  seen.overlaps = boxes.filter(a => boxes.some(b => a != b && meet(a, b))).length;
  document.body.innerHTML = "<pre></pre>";
  document.body.firstChild.textContent = JSON.stringify(seen);
}
</script>"""


def in_chromium(page, width, folder):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("TKGRL_REQUIRE_BROWSER") else pytest.skip)("Chromium is not installed")
    saved(folder / "page.html", page)
    frame = saved(folder / "frame.html", INSPECTOR.replace("WIDTH", str(width)))
    flags = "headless disable-gpu no-first-run disable-sync"
    flags += " disable-background-networking disable-component-update"
    flags += " allow-file-access-from-files dump-dom" + " no-sandbox" * (
        getattr(os, "geteuid", lambda: 1)() == 0
    )
    command = [browser, *(f"--{flag}" for flag in flags.split()), "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += [f"--user-data-dir={folder / 'profile'}", frame.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search("<pre>({.*})</pre>", dom)[1]))


@pytest.mark.parametrize("width", [340, 1200])
def test_awkward_names_stay_text_and_fit_the_screen(width, tmp_path):
    seen = in_chromium(AWKWARD.to_html(), width, tmp_path)
    assert (seen["foreign"], seen["overflow"], seen["overlaps"]) == (0, 0, 0)
    assert all(printable(name) in seen["text"] for name in (MARKUP, LONG, ARABIC, CHINESE))
    assert seen["lit"] == [[True, False, False, False], [False, True, True, False]]


@pytest.mark.parametrize("agent", ["pathsum", "titer", "cluster"])
def test_each_agents_page_holds_its_facts_and_needs_nothing_else(agent, trained, cli, tmp_path):
    page, graph = tmp_path / "new" / "why.html", tmp_path / "why.graphml"
    query = ("--subject", "Alderbay", "--relation", "Invite", "--html", page, "--graphml", graph)
    assert cli("explain", trained(agent).path, *query)[0] == 0
    forecast, source = trained(agent).explain("Alderbay", "Invite"), page.read_text(encoding="utf-8")
    assert not re.search(r"https?:|src=|href=|url\(|<script", source) and "(synthetic)" in source
    words = " ".join(re.sub("<[^>]*>", " ", source).split())
    facts = [fact for a in forecast.answers for path in a.paths for step in path.steps for fact in step.facts]
    assert facts and all(f"{f.time} {f.subject} {f.relation} {f.object}" in words for f in facts)
    exported, expected = networkx.read_graphml(graph, force_multigraph=True), forecast.to_networkx()
    assert sorted(exported.edges(data="probability")) == sorted(expected.edges(data="probability"))


def test_the_timeline_is_on_a_log_scale():
    axis = draw_times(AWKWARD)  # One plus the ages: 2, then 8 and 4.
    assert axis.marks == [
        {"2024-01-07": pytest.approx(200 / 3)},
        {"2024-01-01": 0, "2024-01-05": pytest.approx(100 / 3)},
        {},
    ]


def test_graphml_stays_well_formed():
    graph = networkx.parse_graphml(AWKWARD.to_graphml())
    assert set(graph) == {printable(name) for name in (MARKUP, LONG, ARABIC, CHINESE)}


def test_a_page_never_replaces_other_data(trained, refused, tmp_path):
    data = saved(tmp_path / "events.csv", "precious")
    query = ("--subject", "Alderbay", "--relation", "Invite")
    assert "not replaced" in refused("explain", trained("titer").path, *query, "--html", data)
    assert data.read_text() == "precious"
