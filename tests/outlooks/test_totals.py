"""Totals: against plain recounts and known laws, the same however rows arrive, and as users get them."""

import csv
import io
import json
import math
from collections import Counter
from datetime import date, timedelta

import numpy as np
import pytest
from support.sheets import saved

import tkgrl
from tkgrl import UserError
from tkgrl._utils.tensor_files import unpacked_tensors
from tkgrl.data.timeline import Timeline
from tkgrl.outlooks.rates import RateNetworks
from tkgrl.outlooks.totals import backtest, scoring
from tkgrl.outlooks.totals.amounts import Amounts
from tkgrl.outlooks.totals.network import SHIPPED, CountNetwork
from tkgrl.outlooks.totals.series import Series
from tkgrl.outlooks.windows import WindowLength

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

HEADER = ("subject", "relation", "object", "time", "place", "cost")
RATES = {"North": 6.0, "South": 1.5, "West": 0.02}  # Rows a day.
COSTS = {"North": 2, "South": 30, "West": 5}  # The mean of a row.
DAYS = 420


def day(number):
    return str(date(2023, 1, 2) + timedelta(int(number)))  # A Monday.


def synthetic_rows(rate=lambda place, number: RATES[place], days=DAYS, seed=0):
    rng = np.random.default_rng(seed)
    return [
        (
            f"Firm {rng.integers(5)}",
            ("buys", "sells")[rng.random() < 0.3],
            "Depot",
            day(n),
            place,
            int(rng.poisson(COSTS[place])),
        )
        for n in range(days)
        for place in RATES
        for _ in range(rng.poisson(rate(place, n)))
    ]


ROWS = synthetic_rows()


def table(rows=ROWS, **options):
    return tkgrl.without_training([HEADER, *rows], **options)


def by_place(totals):
    return {total.group["place"]: total for total in totals.totals}


def test_a_steady_rate_gets_about_its_poisson_law():
    totals = table().totals("1w", by="place", sum="cost")
    assert list(by_place(totals)) == ["South", "North", "West"]  # By the sum.
    for place in ("North", "South"):
        events, amount, rate = by_place(totals)[place].events, by_place(totals)[place].sum, 7 * RATES[place]
        assert events.mean == pytest.approx(rate, rel=0.15)
        assert events.high - events.low == pytest.approx(2 * 1.28 * rate**0.5, rel=0.45)
        assert amount.mean == pytest.approx(rate * COSTS[place], rel=0.15)
        assert amount.low < amount.median < amount.high
    assert by_place(totals)["West"].chance == pytest.approx(1 - math.exp(-0.14), abs=0.1)
    assert 0.65 <= totals.backtest["events"]["coverage"] <= 0.96


def test_the_history_and_the_parts_are_those_of_a_plain_count():
    totals = table().totals("1m", by="place,relation", sum="cost", time="2024-02-01")
    assert (totals.until, totals.within, totals.known_until) == ("2024-02-29", 29, "2024-01-31")
    assert totals.history_from == [f"2023-{month:02}-01" for month in range(2, 13)] + ["2024-01-01"]
    for total in totals.totals:
        rows = [row for row in ROWS if (row[4], row[1]) == tuple(total.group.values())]
        months = [[row[5] for row in rows if row[3][:7] == first[:7]] for first in totals.history_from]
        assert total.events.history == list(map(len, months))
        assert total.sum.history == list(map(sum, months))
        assert total.events.usual == sorted(total.events.history)[5]
        assert {part["relation"] for part in total.made_of} == {total.group["relation"]}
        assert (
            0.55 * total.events.mean
            < sum(part["mean"] for part in total.made_of)
            <= total.events.mean * 1.001
        )


@pytest.mark.parametrize("by", ["place", "subject", "subject,relation,object,place"])
def test_means_add_up_to_that_of_all_rows(by):
    newcomers = [(f"New {n}", "buys", "Depot", day(n), "North", 1) for n in range(DAYS)]
    source = table(ROWS + newcomers)
    totals, [whole] = source.totals("2w", by=by, sum="cost"), source.totals("2w", sum="cost").totals
    assert totals.overall == whole
    for key in ("events", "sum"):
        listed = sum(getattr(total, key).mean for total in totals.totals)
        assert listed + totals.others[key] == pytest.approx(getattr(whole, key).mean)
    assert totals.others["events"] == (
        pytest.approx(14, rel=0.25) if "subject" in by else pytest.approx(0, abs=0.2)
    )
    assert source.totals("2w", by=by, sum="cost", top=2).totals == totals.totals[:2]


def test_the_same_rows_give_the_same_totals_however_they_arrive(tmp_path):
    question = {"within": "1w", "by": "place,subject", "sum": "cost"}
    expected = table().totals(**question).to_dict()
    early, late = ([row for row in ROWS if (row[3] < day(300)) == is_early] for is_early in (True, False))
    shuffled = [ROWS[n] for n in np.random.default_rng(0).permutation(len(ROWS))]
    run = tkgrl.fit(
        "recurrency", [HEADER, *early], keep="cost,place", out=tmp_path, progress=False, baselines=False
    )
    for source in (
        table(shuffled, split="50,25,25"),
        table(early, keep="place,cost").with_events([HEADER, *late]),
        tkgrl.load_run(run.path).with_events([HEADER, *late]),
    ):
        assert source.totals(**question).to_dict() == expected


def test_later_rows_and_names_change_nothing():
    later = [("Aardvark", "arms", "Zoo", day(DAYS + n), "Arctic", 10**6) for n in range(5)]
    question = {
        "within": "1w",
        "by": "place,subject",
        "sum": "cost",
        "time": day(DAYS - 20),
        "since": day(300),
    }
    cut = [row for row in ROWS if row[3] < day(DAYS - 20)]
    assert table(ROWS + later).totals(**question).to_dict() == table(cut).totals(**question).to_dict()


def test_one_ordinary_week_moves_a_total_a_little():
    means = [table().totals("4w", time=day(DAYS - 7 * n)).overall.events.mean for n in range(8)]
    assert np.abs(np.diff(np.log(means))).max() < 0.08


def test_weekdays_are_foreseen():
    source = table(synthetic_rows(lambda place, n: RATES[place] * 5 * (0.1 if n % 7 > 4 else 1), days=140))
    friday, saturday = (source.totals("1d", time=day(n)).overall.events for n in (130, 131))
    assert friday.low < 37.6 < friday.high
    assert 2 * saturday.high < friday.low  # The network shrinks a tenfold swing to about fivefold.
    errors = source.totals("1d").backtest["events"]["crps"]
    assert errors["model"] < 0.8 * min(errors["poisson"], errors["recent"])


def test_a_collapse_and_a_surge_are_pointed_out_with_what_changed():
    def rate(place, n):
        return RATES[place] if n < DAYS - 28 else {"North": 0.3, "South": 1.5, "West": 9}[place]

    rows = [*synthetic_rows(rate), ("Firm 0", "buys", "Depot", day(DAYS - 2), "East", 1)]
    totals = table(rows).totals("1w", by="place", since=day(DAYS - 28))
    found = by_place(totals)
    assert [found[place].level for place in RATES] == ["below", "usual", "above"]
    then = by_place(table(rows).totals("1w", by="place", time=day(DAYS - 28)))
    new_rows = Counter(row[4] for row in rows if row[3] >= day(DAYS - 28))
    for place, total in found.items():
        assert (total.events.before, total.new_rows) == (
            then[place].events.mean if place in then else None,
            new_rows[place],
        )
    for title, place in {
        "Far below": "North",
        "Far above": "West",
        "Risen": "West",
        "Fallen": "North",
        "New since": "East",
    }.items():
        assert str(totals).partition(f"\n{title}")[2].splitlines()[1].startswith(f"  {place}: ")


def test_a_half_done_last_day_is_left_out_and_a_short_history_is_wider():
    busy = synthetic_rows(lambda place, n: 10 * RATES[place], days=60)
    thin, whole = (
        table([*busy, ("Firm 0", "buys", "Depot", day(60), "North", 1)]).totals("1d"),
        table(busy).totals("1d"),
    )
    assert thin.overall.events.history == whole.overall.events.history
    assert thin.overall.events.mean == pytest.approx(whole.overall.events.mean)
    assert "may be incomplete, so it is left out" in thin.cautions[0]

    short, long = (table([row for row in ROWS if row[3] >= day(DAYS - n)]).totals("1w") for n in (15, DAYS))
    assert "only 2 windows" in short.cautions[0]
    assert (short.backtest, short.verdict) == (None, "The history is too short for a backtest.")
    widths = [each.overall.events.high - each.overall.events.low for each in (short, long)]
    assert widths[0] > 1.3 * widths[1]
    with pytest.raises(UserError, match="less than one window"):
        table().totals("2y")


def test_where_a_rule_is_reliably_better_the_totals_lean_on_it():
    """A league plays exactly 40 games a week, which is steadier than any table that the network has met."""
    games = [
        (f"Team {n % 8}", "plays", f"Team {(n + 1) % 8}", day(7 * week + n % 7))
        for week in range(40)
        for n in range(40)
    ]
    totals = tkgrl.without_training(games).totals("1w")
    assert "lean on the last 12 windows" in totals.verdict
    assert 39 <= totals.overall.events.low <= totals.overall.events.high <= 41
    assert "lean" not in table().totals("1w", by="place", time=day(28)).verdict


def test_an_undirected_row_counts_once_and_a_spell_at_each_step():
    assert (
        table(undirected=True).totals("1w").overall.events.history
        == table().totals("1w").overall.events.history
    )
    spells = [("a", "r", "b", 0, 29, "x"), ("a", "r", "c", 20, 24, "y"), ("a", "r", "d", 29, 29, "y")]
    source = tkgrl.without_training([(*HEADER[:4], "end", "place"), *spells], end="end")
    assert {
        place: total.events.history for place, total in by_place(source.totals(10, by="place")).items()
    } == {
        "x": [10, 10, 10],
        "y": [0, 0, 6],
    }


def test_bad_amounts_are_counted_in_a_note_or_refused():
    odd = [(*ROWS[-1][:5], cost) for cost in ("", "NA", "many", "many", "-3", ".5")]
    totals = table(ROWS + odd).totals("1w", sum="cost")
    [note] = totals.cautions
    assert "empty in 2; no number in 2, such as 'many'; negative in 1, such as '-3'" in note
    clean = table().totals("1w", sum="cost").overall
    assert totals.overall.sum.history[-1] == clean.sum.history[-1] + 0.5
    assert totals.overall.events.history[-1] == clean.events.history[-1] + 6
    with pytest.raises(UserError, match=r"'place' is no number in .* such as 'North'"):
        table().totals("1w", sum="place")


def test_what_cannot_be_grouped_by_is_refused():
    numbered = table([(*row[:4], f"id {n}", 1) for n, row in enumerate(ROWS)])
    for source, question, words in (
        (numbered, {"by": "place"}, "forms no groups"),
        (table(), {"by": "plaice"}, "plaice"),
        (table(), {"by": "all,place"}, "nothing beside it"),
        (table(), {"by": []}, "by must name"),
        (table(), {"sum": ["cost"]}, "one column"),
        (table(), {"since": day(DAYS)}, "since must be before"),
        (
            table().with_events([("Firm 0", "buys", "Depot", day(DAYS))]),
            {"by": "place"},
            "without a column 'place'",
        ),
    ):
        with pytest.raises(UserError, match=words):
            source.totals("1w", **question)


def test_crps_against_its_integral():
    draws, happened = np.array([[0.0, 1, 1, 4]] * 3), np.array([0, 1, 7.0])
    counts = np.arange(200)
    for values, ours in (
        (draws[0], scoring.crps(draws, happened)),
        (None, scoring.poisson_crps(np.full(3, 2.5), happened)),
    ):
        if values is None:
            below = np.cumsum([math.exp(n * math.log(2.5) - 2.5 - math.lgamma(n + 1)) for n in counts])
        else:
            below = (values <= counts[:, None]).mean(axis=1)
        assert ours == pytest.approx([((below - (counts >= value)) ** 2).sum() for value in happened])


def test_an_interval_of_small_counts_holds_near_to_four_in_five():
    draws = np.repeat([[1.0, 2, 3, 4, 5]], [12, 28, 30, 19, 11], axis=1)  # From 1 to 5 would hold all.
    assert backtest.interval(draws)[:, 0].tolist() == [2, 3, 4]
    assert backtest.interval(np.repeat([[0.0, 1]], [82, 18], axis=1))[:, 0].tolist() == [0, 0, 1]


def test_the_backtest_is_of_the_forecasts_that_were_made_then():
    source = table()
    figures = source.totals("1w", by="place").backtest["events"]
    held, recent_errors = [], []
    for start in range(DAYS - 84, DAYS, 7):
        happened = Counter(row[4] for row in ROWS if day(start) <= row[3] < day(start + 7))
        for place, total in by_place(source.totals("1w", by="place", time=day(start))).items():
            past, count = np.array(total.events.history), happened[place]
            recent_errors.append(np.abs(past - count).mean() - np.abs(past - past[:, None]).mean() / 2)
            held += [total.events.low <= count <= total.events.high] * bool(past.mean() >= 3)
    assert (figures["coverage"], figures["busy_cases"]) == (np.mean(held), len(held))
    assert figures["crps"]["recent"] == pytest.approx(sum(recent_errors) / 12)


def test_drawn_sums_have_the_stated_mean_and_keep_a_rare_huge_row():
    steps = np.arange(600) // 10
    amounts = np.where(np.arange(600) == 555, 1000.0, 1.0)
    law = Amounts(Series(steps, steps * 0, 1, 0), amounts, 60, 1)
    sums = law.draws(np.array([0]), np.full((1, 200), 10.0))[0]
    assert sums.mean() == pytest.approx(10 * law.mean[0], rel=0.1)
    assert (np.median(sums), sums.max()) == (10, 1009)


@pytest.mark.parametrize(
    ("start", "within", "ends"),
    [
        ("2024-02-01", "1m", ["2024-01-01", "2024-03-01"]),
        ("2023-01-31", "1m", ["2022-12-31", "2023-03-01"]),
        ("2024-02-29", "1y", ["2023-03-01", "2025-03-01"]),
        ("2024-02-01", "30d", ["2024-01-02", "2024-03-02"]),
    ],
)
def test_months_and_years_are_those_of_the_calendar(start, within, ends):
    timeline = Timeline("2020-01-01", "day")
    bounds = WindowLength.of(within, timeline)[0].bounds(timeline.step(start), np.array([-1, 1]))
    assert list(map(timeline.label, bounds)) == ends


def test_the_command_in_each_format_keeps_names_as_text(cli, refused, tmp_path):
    markup = "=1+1<script>x</script>{{ 7*7 }}\x1b[2J"
    rows = [(*row[:4], row[4].replace("North", markup), row[5]) for row in ROWS]
    early, late = ([row for row in rows if (row[3] < day(400)) == is_early] for is_early in (True, False))
    asking = [
        "outlook",
        saved(tmp_path / "a.csv", [HEADER, *early]),
        "--events",
        saved(tmp_path / "b.csv", [HEADER, *late]),
    ]
    asking += ["--within", "1w", "--by", "place", "--sum", "cost"]
    data = json.loads(cli(*asking, "--json")[1])
    assert data == table(rows).totals("1w", "place", "cost").to_dict()
    assert {"time", "within", "cautions", "verdict", "totals"} < data.keys()
    assert {"mean", "median", "low", "high"} < data["totals"][0]["events"].keys() & data["totals"][0][
        "sum"
    ].keys()

    lines = list(csv.DictReader(io.StringIO(cli(*asking, "--format", "csv")[1])))
    assert [float(line["sum_mean"]) for line in lines] == [total["sum"]["mean"] for total in data["totals"]]
    assert (lines[1]["place"][:2], lines[1]["verdict"]) == ("'=", data["verdict"])
    text = cli(*asking, "--html", tmp_path / "page.html")[1]
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "\x1b" not in text + page
    assert ("<script" in page, "{{ 7*7 }}" in page, page.count('class="total"')) == (False, True, 4)
    assert "In the last 12 windows" in " ".join(text.split())
    assert "--subject is for single events" in refused(*asking, "--subject", "Firm 0")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "network"), [("totals", CountNetwork), ("chances", RateNetworks)])
def test_pretraining_writes_weights_of_the_shipped_shape(name, network, cli, refused, tmp_path):
    file, out = saved(tmp_path / "a.csv", [HEADER, *ROWS[:900]]), tmp_path / "w.safetensors"
    pretrain = "pretrain", "--network", name, "--out", out
    assert cli(*pretrain, file, "--worlds", 3, "--updates", 20)[0] == 0
    weights, about = unpacked_tensors(out)
    network().load_state_dict(weights)
    assert about.keys() == unpacked_tensors(SHIPPED)[1].keys()
    assert "be new" in refused(*pretrain)
    assert "--resume is for PathSum" in refused(*pretrain, "--resume")
