"""Write the tutorial's three files into the current folder. The events are synthetic: part of the demo."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import tkgrl

HEADER = ("day", "port", "partner", "dealing")


def write(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with Path(name).open("x", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    print(f"Wrote {name} (synthetic)")


def main() -> None:
    demo = tkgrl.load_dataset("demo")

    def days(first: int, end: int) -> list[tuple[object, ...]]:
        return [
            (
                demo.timeline.label(step),
                demo.entities[subject],
                demo.entities[object_],
                demo.relations[relation],
            )
            for subject, relation, object_, step in demo.facts.tolist()
            if first <= step < end
        ]

    newcomer = [(demo.timeline.label(step), "Newhaven", "Dunbay", "Ship grain to") for step in (61, 63, 65)]
    write("ports.csv", HEADER, days(0, 60))
    write("this-week.csv", HEADER, days(60, 67) + newcomer)
    watched = [("Alderbay", "Invite", ""), ("Newhaven", "Ship grain to", ""), ("", "Pay", "Dunbay")]
    write("watchlist.csv", ("subject", "relation", "object"), watched)


if __name__ == "__main__":
    main()
