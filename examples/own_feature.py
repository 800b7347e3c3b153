"""A feature of your own, on a synthetic graph where nothing else tells the answer.

Each day some shoppers look at six shops. The next day each buys at one of them: the shop that some other
shopper has just praised. No walk of one hop can see that, but a feature can.
"""

import sys
from typing import Any

import numpy as np

import tkgrl
from tkgrl.extend import Candidates, Floats, History, owners

SHOPS, SHOPPERS_A_DAY, SHOPS_SEEN, DAYS = 300, 20, 6, 60


def just_praised(candidates: Candidates, history: History) -> Floats:
    """1 for an action that leads to an entity which was praised on the day before the query."""
    praises = 2  # Relations are numbered in sorted order: buys at, looks at, praises.
    edges = history.latest_edges(candidates.entity, candidates.step, limit=10, max_gap=1)
    is_praise = edges.relation == praises + history.num_relations  # The inverse: from the shop.
    return np.bincount(owners(edges.offsets), is_praise, minlength=len(candidates.entity)).astype(float)


def events() -> list[tuple[str, str, str, int]]:
    rng, rows = np.random.default_rng(0), []
    for day in range(DAYS):
        shops = rng.permutation(SHOPS)[: SHOPPERS_A_DAY * SHOPS_SEEN].reshape(SHOPPERS_A_DAY, SHOPS_SEEN)
        for number, seen in enumerate(shops):
            shopper = f"Shopper {day}-{number}"
            rows += [(shopper, "looks at", f"Shop {shop}", day) for shop in seen]
            rows.append((f"Critic {number}", "praises", f"Shop {seen[0]}", day))
            rows.append((shopper, "buys at", f"Shop {seen[0]}", day + 1))
    return rows


def train(out: str, features: list[object]) -> tkgrl.Run:
    data = tkgrl.load_dataset(events(), relations=["buys at"])
    settings: dict[str, Any] = {"hops": 1, "batch_size": 64, "learning_rate": 0.02, "progress": False}
    return tkgrl.fit("titer", data, out=out, features=features, **settings)


if __name__ == "__main__":
    folder = sys.argv[1] if sys.argv[1:] else "runs"
    for name, features in (("without", []), ("with", [just_praised])):
        metrics = train(f"{folder}/{name}", list(features)).metrics
        print(f"MRR of the shop, {name} the feature: {100 * metrics['test']['object']['mrr']:.1f}")

    # A run holds only the feature's name, so give the function again to open it.
    run = tkgrl.load_run(f"{folder}/with", plugin=just_praised)
    print(run.explain(f"Shopper {DAYS - 1}-0", "buys at", time=DAYS, top=1, paths=1))
