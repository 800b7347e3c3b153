"""What TensorBoard shows in words after each validation: a few forecasts, walks and rules."""

import numpy as np
import torch

from tkgrl._utils import progress
from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import printable
from tkgrl.data.columns import OBJECT, QUERY_STEP, RELATION, queries_of
from tkgrl.data.graph.history import History
from tkgrl.evaluation.ranks import Ranks
from tkgrl.forecasts.answerer import ask
from tkgrl.forecasts.explaining import evidence_of
from tkgrl.forecasts.patterns import patterns
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.paths import Hop
from tkgrl.reports.rules import patterns_text
from tkgrl.reports.text import answers_text

_SAMPLES = 4
_WALKS, _PATHS_DRAWN_FROM = 2, 20
_RELATIONS, _QUERIES_A_RELATION, _FACTS_A_RELATION = 3, 4, 200


def _spread_over(facts: Ints, count: int) -> Ints:
    return facts[:: max(len(facts) // count, 1)][:count]


def sample_evidence(model: Forecaster, history: History, facts: Ints) -> str:
    """The top answers and paths for the same few of `facts` [Q, 4], beside the true answers."""
    blocks = []
    for fact in _spread_over(facts, _SAMPLES):
        forecast = ask(model, history, queries_of(fact), top=2, paths=2)
        blocks.append(
            f"{answers_text(forecast)}\n\nTrue answer: {printable(model.names.entities[fact[OBJECT]])}"
        )
    return f"\n\n{'=' * 80}\n\n".join(blocks)


@torch.no_grad()
def sample_walks(model: Forecaster, history: History, facts: Ints, rng: np.random.Generator) -> str:
    """For a few of the training `facts` [F, 4], walks that are drawn by the model's own probabilities."""
    names, lines = model.names, []
    for fact in facts[rng.integers(len(facts), size=_SAMPLES)]:
        query = queries_of(fact)
        before = history.until(query[QUERY_STEP])
        scores = model.log_probabilities(before, query[None])[0]
        answers = np.array([(scores + rng.gumbel(size=len(scores))).argmax() for _ in range(_WALKS)])
        asked = f"{names.entities[query[0]]} {_crossing(model, fact[RELATION], None)} ?"
        when = names.timeline.label_if_dated(fact[-1])
        lines += [
            "",
            f"{'' if when is None else f'{when}  '}{asked}   (true: {names.entities[fact[OBJECT]]})",
        ]
        supports = evidence_of(model, before, query, answers, scores, _PATHS_DRAWN_FROM)
        for answer, (paths, _) in zip(answers, supports, strict=True):
            weights = np.array([path.weight for path in paths], dtype=float)
            hops = paths[rng.choice(len(paths), p=weights / weights.sum())].hops if weights.sum() else ()
            walk = " ".join([names.entities[query[0]], *(_move(model, hop) for hop in hops)])
            lines.append(f"  {'hit ' if answer == fact[OBJECT] else 'miss'}  {walk}")
    return "\n".join(map(printable, lines[1:]))


def _move(model: Forecaster, hop: Hop) -> str:
    end = model.names.entities[hop.to]
    if hop.kind != "fact" or not hop.edges:
        return f"({hop.kind}) {end}"
    _, relation, _, step = hop.edges[0]
    return f"{_crossing(model, relation, model.names.timeline.label_if_dated(step))} {end}"


def _crossing(model: Forecaster, relation: int, when: object) -> str:
    backwards, stated = divmod(relation, model.num_relations)
    label = model.names.relations[stated] + ("" if when is None else f", {when}")
    return f"<--[{label}]--" if backwards else f"--[{label}]-->"


def top_rules(model: Forecaster, history: History, ranks: Ranks) -> str:
    """The rules for the few relations that add most to the MRR, each checked on its first facts."""
    facts, parts = ranks.asked, []
    earned = np.bincount(facts[:, RELATION], 1 / ranks.mean, model.num_relations)[: model.num_relations]
    for relation in np.argsort(-earned, kind="stable")[: min(_RELATIONS, np.count_nonzero(earned))]:
        of_relation = facts[facts[:, RELATION] == relation]
        last = of_relation[:_FACTS_A_RELATION][-1]  # Its query keeps all of its answers.
        parts.append(
            of_relation[: np.flatnonzero((queries_of(of_relation) == queries_of(last)).all(axis=1))[-1] + 1]
        )
    with progress.showing(False):
        return patterns_text(patterns(model, history, np.concatenate(parts), _QUERIES_A_RELATION))
