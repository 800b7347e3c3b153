from datetime import datetime

import numpy as np
import pytest

import tkgrl
from tkgrl.data.dates import read_dates
from tkgrl.data.timeline import moment_of
from tkgrl.data.times import read_times

DAYS = [datetime(2014, 2, 3), datetime(2014, 2, 18), datetime(2015, 9, 1)]


def events_at(times, **options):
    return tkgrl.load_dataset([("a", "r", "b", time) for time in times], **options)


def moments(texts, *how):
    return [moment_of(value) for value in read_times(texts, *how).values]


@pytest.mark.parametrize(
    "spelling",
    [
        *(
            "%Y-%m-%d",
            "%Y/%m/%d",
            "%Y.%m.%d",
            "%Y%m%d",
            "%Y%m%d.0",
            "%Y%m%d%H%M%S",
            "%Y年%m月%d日",
            "%Y-%b-%d",
        ),
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d. %m. %Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%y"),
        *("%d %B %Y", "%B %d, %Y", "%b. %d %Y", "%A, %B %d, %Y", "%a %dth of %B %Y", "%d-%b-%Y"),
        *("%Y-%m-%d 00:00:00", "%Y-%m-%dT00:00:00.000Z", "%m/%d/%Y 0:00", "%m/%d/%Y 12:00:00 AM"),
        *("%a %b %d 00:00:00 %Y +0100", "%a %b %d 00:00:00 UTC %Y"),
        *("%Y-%m-%d 00:00+01:00", "%a, %d %b %Y 00:00:00 GMT", "%Y-%m-%d 00:00:00 UTC"),
    ],
)
def test_a_common_spelling_needs_no_flag(spelling):
    assert moments([day.strftime(spelling) for day in DAYS]) == DAYS


@pytest.mark.parametrize(
    ("texts", "date_format", "expected"),
    [
        (
            ["3/2/2014", "2014-02-04", "Sept 1st, 2015", "18/2/2014"],
            None,
            "2014-02-03 2014-02-04 2015-09-01 2014-02-18",
        ),
        (["2014", "1999"], None, "2014-01-01 1999-01-01"),
        (["201412", "201501"], None, "2014-12-01 2015-01-01"),
        (["2014-02", "March 2014", "04/2014"], None, "2014-02-01 2014-03-01 2014-04-01"),
        (["1392681600", "1392685200.5"], None, "2014-02-18 2014-02-18T01:00"),
        (["1392681600000"], None, "2014-02-18"),
        (["2/18/2014 1:05 PM", "2/18/2014 12:30 pm"], None, "2014-02-18T13:05 2014-02-18T12:30"),
        (["2014-02-18T23:30-05:00", "18 Feb 2014 10:00 +0130"], None, "2014-02-19T04:30 2014-02-18T08:30"),
        (["25/12/99", "25/12/01"], "%d/%m/%y", "1999-12-25 2001-12-25"),
        (["03/04/2014 10:30", "2014-05-06T00:00"], "%m/%d/%Y", "2014-03-04T10:30 2014-05-06"),
        (["03042014"], "%d%m%Y", "2014-04-03"),
        (["41688", "41688.75"], "excel", "2014-02-18 2014-02-18T18:00"),
    ],
)
def test_hand_worked_times(texts, date_format, expected):
    assert moments(texts, date_format) == [datetime.fromisoformat(text) for text in expected.split()]


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["03/04/2014", "05/05/2014"], "--date-format '%d/%m/%Y' or --date-format '%m/%d/%Y'"),
        (["14/02/18", "14/02/25", "14/03/01"], "day first or year first"),
        (["25/12/2014", "26/12/2014", "12/27/2014"], "'12/27/2014' has its day and month in another order"),
        (["25/12/14", "25/12/58"], "either century"),
        (["2014-02-28", "2014-02-30"], "'2014-02-30' is not a date"),
        (["20140218", "20140219", "2014022"], "'2014022' does not fit"),
        (["25122014", "26122014"], "could be a date"),
        (["1688", "41689"], "--date-format excel"),
        (["1", "2", "2.5"], "'2.5' is not a whole number"),
        (["2014-02-18 25:00"], "not a date"),
        (["0001-01-01T00:30+01:00"], "not a date"),
    ],
)
def test_what_is_unclear_is_refused(texts, cause):
    with pytest.raises(tkgrl.UserError) as refusal:
        read_times(texts)
    assert cause in str(refusal.value)


def test_a_known_order_settles_only_what_is_open():
    assert moments(["03/04/2014"], None, "mdy") == [datetime(2014, 3, 4)]
    assert moments(["03/04/2014", "25/04/2014"], None, "mdy")[0] == datetime(2014, 4, 3)


def test_plain_numbers_stay_numbers():
    data = events_at(["0", "24", "5760", "-24"])
    assert data.timeline.unit is None
    assert data.facts[:, 3].tolist() == [0, 1, 2, 241]
    assert not read_times([str(step) for step in range(900, 3000, 24)]).dated


@pytest.mark.parametrize(
    ("texts", "unit", "step", "steps"),
    [
        ("2024-03-01 2024-03-04", None, "1 day", [0, 3]),
        ("2024-03-01 2024-03-15", None, "1 week", [0, 2]),
        ("2024-01-01 2024-03-01 2025-02-01", None, "1 month", [0, 2, 13]),
        ("2020 2023", None, "1 year", [0, 3]),
        ("2024-03-01T10:15 2024-03-01T11:00 2024-03-01T11:15", None, "15 minutes", [0, 3, 4]),
        ("2024-01-01T10:07 2024-01-01T11:00 2025-01-01T00:01", None, "1 hour", [0, 1, 8774]),
        ("2000-01-01T23:07 2000-01-02T00:00 2020-01-01T00:01", None, "1 day", [0, 1, 7305]),
        ("2024-03-01T23:00 2024-03-02T01:00", "day", "1 day", [0, 1]),
        ("2024-03-01 2024-03-07 2024-03-08", "week", "1 week", [0, 0, 1]),
        ("2024-01-31 2024-02-01 2024-02-29", "month", "1 month", [0, 1, 1]),
        ("1969-12-31 1970-01-01 1971-06-01", "year", "1 year", [0, 1, 2]),
    ],
)
def test_the_unit_is_inferred_or_given(texts, unit, step, steps):
    data = events_at(texts.split(), time_unit=unit)
    timeline = data.timeline
    assert (timeline.step_name, data.facts[:, 3].tolist()) == (step, steps)
    assert [timeline.step(timeline.label(number)) for number in steps] == steps


def test_scraps_of_dates_are_read_or_refused_without_a_crash():
    rng, read = np.random.default_rng(0), 0
    pieces = ["2014", "02", "3", "18", "99", "Feb", "/", "/", "-", ".", " ", ":", "T", "pm", "+", "²", "0"]
    for _ in range(3000):
        try:
            read += len(read_dates(["".join(rng.choice(pieces, rng.integers(1, 8)))]).moments)
        except tkgrl.UserError:
            continue
    assert 0 < read < 300
