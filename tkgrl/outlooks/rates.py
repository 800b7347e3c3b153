"""How much will happen, by networks that were pretrained on other tables and are fitted to nothing here."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from tkgrl._utils.arrays import Bools, Floats, Ints
from tkgrl._utils.progress import stop_if_abandoned
from tkgrl._utils.seeding import seeded
from tkgrl._utils.tensor_files import unpacked_tensors
from tkgrl.outlooks.pasts import LEAST_RATE, USUAL, WIDTHS, Part, Reading

SHIPPED = Path(__file__).with_name("pretrained.safetensors")
SUMMARY = 12  # The numbers in a network's last layer.

_WIDTH = 96
_BATCH = 20_000
_LOG_BOUND = 14.0
_LIKELY = 0.1  # The chance from which the simple rules count in full.


class PartsNetwork(nn.Module):
    """Its first layer is a sum over `parts`, so a part that many events share is worked out once."""

    def __init__(self, parts: Mapping[str, int], outputs: int) -> None:
        super().__init__()
        self.parts = nn.ModuleDict({name: nn.Linear(width, _WIDTH) for name, width in parts.items()})
        self.hidden = nn.Sequential(
            nn.GELU(), nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, SUMMARY)
        )
        self.out = nn.Linear(SUMMARY, outputs)

    def forward(self, first_layer: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The outputs, and the last layer."""
        summary = self.hidden(first_layer)
        return self.out(summary).clamp(-_LOG_BOUND, _LOG_BOUND), summary

    def read(self, parts: Mapping[str, Part]) -> tuple[torch.Tensor, torch.Tensor]:
        first, *others = (
            layer(parts[name].inputs)[parts[name].of_event] for name, layer in self.parts.items()
        )
        return self(sum(others, first))


class RateNetworks(nn.Module):
    """Two networks, of two outputs each.

    That of queries gives the logs of factors on `usual_answers`: for all answers, and for new ones, which
    only helps it to learn. That of triples gives the logit of happening again, and the log of a factor on
    `usual_further_rows`.
    """

    def __init__(self) -> None:
        super().__init__()
        shared = {"query": WIDTHS["query"], "inverse": WIDTHS["query"]}
        shared |= {name: WIDTHS[name] for name in ("relation", "table")}
        ends = dict.fromkeys(("subject", "object"), WIDTHS["entity"])
        self.of_queries = PartsNetwork(shared | {"entity": WIDTHS["entity"]}, 2)
        self.of_triples = PartsNetwork(shared | ends | {name: WIDTHS[name] for name in ("triple", "pair")}, 2)


@cache
def shipped_networks() -> RateNetworks:
    with seeded(0):  # Making them draws weights, which must not move the caller's random stream.
        networks = RateNetworks()
    networks.load_state_dict(unpacked_tensors(SHIPPED)[0])
    return networks.eval()


def usual_answers(parts: Mapping[str, Part]) -> torch.Tensor:
    """[queries, edges]: a query's own rate, and a little for its entity's times its relation's share."""
    own, entity, relation, table = (
        parts[name].rate[..., USUAL - 2 :].mean(dim=2)[parts[name].of_event]
        for name in ("query", "entity", "relation", "table")
    )
    return own + 0.05 * entity * (relation / table).clamp(max=1) + LEAST_RATE


def usual_further_rows(parts: Mapping[str, Part]) -> torch.Tensor:
    """[triples, edges]: beyond the first, in a window that has any."""
    return (parts["triple"].rows_each[parts["triple"].of_event] - 1).clamp(min=0) + 0.3


class OwnPast(NamedTuple):
    """What n triples' pasts say of each edge, without any forecaster."""

    logit: Floats  # [n, edges]: of happening, if it has before.
    signs: Floats  # [n, edges, signs]: what else a table may find to matter.
    rows: Floats  # [n, edges]: how many, if there is any.
    is_repeat: Bools
    have_met: Bools


SIGNS = 2 + SUMMARY


class Rates:
    """The `networks` on one `reading`."""

    def __init__(self, networks: RateNetworks, reading: Reading) -> None:
        self._networks, self._reading = networks, reading

    @torch.no_grad()
    def answers(self, queries: Ints) -> Floats:
        """[Q, edges]: how many distinct answers each should have. 0 if either of its names has no past."""
        rates = []
        for batch in _batches(queries):
            parts = self._reading.of_queries(batch)
            rate = usual_answers(parts) * self._networks.of_queries.read(parts)[0][..., 0].exp()
            is_known = parts["entity"].is_known & parts["relation"].is_known
            rates.append(rate.double().numpy() * is_known[:, None])
        return np.concatenate(rates)

    @torch.no_grad()
    def own_past(self, triples: Ints) -> OwnPast:
        batches = []
        for batch in _batches(triples):
            parts = self._reading.of_triples(batch)
            (outputs, summary), own = self._networks.of_triples.read(parts), parts["triple"]
            logit, rows = outputs[..., 0], 1 + usual_further_rows(parts) * outputs[..., 1].exp()
            if self._reading.pasts.first_duplicate >= self._reading.start:  # No step has had a row twice.
                rows = torch.minimum(rows, torch.from_numpy(self._reading.edges).float())
            # Two simple rules: the share of windows with the event, under a short and a long half-life.
            shares = own.rate[..., [USUAL - 1, USUAL + 1]][own.of_event].clamp(1e-3, 0.99)
            by_rules = (shares.logit() - logit[..., None].clamp(min=-7)) / 2
            # Their weights are fitted on the busiest events, and do not hold for the many unlikely ones.
            by_rules *= (logit.sigmoid() / _LIKELY).clamp(max=1)[..., None]
            signs = torch.cat([by_rules, summary.tanh()], dim=2)
            numbers = logit.double().numpy(), signs.numpy(), rows.double().numpy()
            batches.append((*numbers, own.is_known, parts["pair"].is_known))
        return OwnPast(*map(np.concatenate, zip(*batches, strict=True)))


def _batches(rows: Ints) -> Iterator[Ints]:
    """At least one, which may be empty."""
    for start in range(0, max(len(rows), 1), _BATCH):
        stop_if_abandoned()
        yield rows[start : start + _BATCH]
