"""A small synthetic table of events, and ways to save it."""

import csv
import io
from datetime import date, timedelta

import pytest

import tkgrl

HEADER = ("subject", "relation", "object", "time")
NAMES = ("None", "nil", "042", "Côte d'Ivoire", "Korea, South", 'The "Reds"', "東京", "a;b")
ROWS = [
    (NAMES[i % 8], ("meets", "07")[i % 2], NAMES[(3 * i + 1) % 8], str(date(2024, 3, 1) + timedelta(i // 2)))
    for i in range(40)
]


def text_of(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def saved(path, rows, encoding="utf-8", **dialect):
    path.write_bytes((rows if isinstance(rows, str) else text_of(rows, **dialect)).encode(encoding))
    return path


def named_facts(data):
    named = (
        (data.entities[s], data.relations[r], data.entities[o], data.timeline.label(t))
        for s, r, o, t in data.facts
    )
    return sorted(named)


def refusal(source, **options):
    with pytest.raises(tkgrl.UserError) as caught:
        tkgrl.load_dataset(source, **options)
    return str(caught.value)
