"""The layers of PathSum's merged walk that touch every fact on offer. Each is one pass over ragged arrays.

State i is offered the facts `offsets[i]:offsets[i + 1]`. A fact's `relation` and `context` are rows of small
tables. `merged_states.py` says what a context is.
"""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange

from tkgrl._kernels.compiling import fuses, in_parallel
from tkgrl._kernels.lanes import add_to, exp, load, store, total
from tkgrl._utils.arrays import Floats, Ints, owners
from tkgrl._utils.tensors import as_numpy, group_sums, like, take

LOGIT_BOUND = 30.0

_PARTS = 2  # Of a pass. Fixed, so that its sums do not depend on the number of threads.


class Offers(NamedTuple):
    """The facts that some states are offered."""

    offsets: Ints
    relation: Ints
    context: Ints
    prior: Floats  # Its share among the facts of its relation there, by recency alone.
    parts: Ints  # Where each of `_PARTS` starts among the states, and the end. No query is in two.


def split_by_query(offsets: Ints) -> Ints:
    """`Offers.parts`, for the states whose query i has `offsets[i]:offsets[i + 1]`."""
    return offsets[np.searchsorted(offsets, np.linspace(0, offsets[-1], _PARTS + 1))]


def plain_profiles(relations: torch.Tensor, contexts: torch.Tensor, offers: Offers) -> torch.Tensor:
    """`profiles` in torch alone, for any device."""
    terms = take(relations, offers.relation) * take(contexts, offers.context)
    weighted = terms * like(terms, offers.prior)[:, None]
    return group_sums(weighted, owners(offers.offsets), len(offers.offsets) - 1)


def profiles(relations: torch.Tensor, contexts: torch.Tensor, offers: Offers) -> torch.Tensor:
    """[states, width]: the sum over a state's facts of their prior, times their rows of both tables."""
    return (_Profiles.apply if fuses(relations) else plain_profiles)(relations, contexts, offers)


def plain_fact_weights(
    wanted: torch.Tensor, relations: torch.Tensor, contexts: torch.Tensor, offers: Offers
) -> tuple[torch.Tensor, torch.Tensor]:
    """`fact_weights` in torch alone, for any device."""
    state = owners(offers.offsets)
    keys = take(relations, offers.relation) + take(contexts, offers.context)
    logits = (take(wanted, state) * keys).sum(dim=1).clamp(-LOGIT_BOUND, LOGIT_BOUND)
    weights = logits.exp() * like(logits, offers.prior)
    return weights, group_sums(weights, state, len(wanted))


def fact_weights(
    wanted: torch.Tensor, relations: torch.Tensor, contexts: torch.Tensor, offers: Offers
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each fact's prior times exp <what its state has `wanted`, its two rows>, and each state's sum."""
    return (_Weights.apply if fuses(wanted) else plain_fact_weights)(wanted, relations, contexts, offers)


def plain_arrivals(
    vectors: torch.Tensor,
    scale: torch.Tensor,
    weights: torch.Tensor,
    relations: torch.Tensor,
    contexts: torch.Tensor,
    offers: Offers,
    into: Ints,
    count: int,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """`arrivals` in torch alone, for any device."""
    facts = np.flatnonzero(into >= 0)
    state, into = owners(offers.offsets)[facts], into[facts]
    flow = take(scale, state) * take(weights, facts)
    messages = take(vectors, state) * take(relations, offers.relation[facts])
    messages = messages + take(contexts, offers.context[facts])
    mass, weighted, plain = (
        group_sums(part, into, count) for part in (flow, flow[:, None] * messages, messages)
    )
    return mass, weighted, plain


def arrivals(
    vectors: torch.Tensor,
    scale: torch.Tensor,
    weights: torch.Tensor,
    relations: torch.Tensor,
    contexts: torch.Tensor,
    offers: Offers,
    into: Ints,
    count: int,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For each of `count` next states: the flow into it, and its messages summed by flow, and plainly.

    A fact's flow is its weight times its state's `scale`. Its message is its state's vector times its row of
    `relations`, plus its row of `contexts`.
    """
    function = _Arrivals.apply if fuses(vectors) else plain_arrivals
    return function(vectors, scale, weights, relations, contexts, offers, into, count)


@cache
def _kernels(width: int) -> SimpleNamespace:
    """In a backward pass, each part has a copy of a table's gradient, one below the other."""

    @in_parallel
    def profile(relations: Floats, contexts: Floats, offers: Any, out: Floats) -> None:
        offsets, relation, context, prior, _ = offers
        for state in prange(len(out)):
            summed = 0 * load(relations, 0, 0, width)
            for fact in range(np.uint64(offsets[state]), np.uint64(offsets[state + 1])):
                term = load(relations, relation[fact], 0, width) * load(contexts, context[fact], 0, width)
                summed = summed + prior[fact] * term
            store(out, state, 0, summed)

    @in_parallel
    def d_profile(
        relations: Floats,
        contexts: Floats,
        offers: Any,
        d_out: Floats,
        d_relations: Floats,
        d_contexts: Floats,
    ) -> None:
        offsets, relation, context, prior, parts = offers
        for part in prange(_PARTS):
            for state in range(parts[part], parts[part + 1]):
                d_state = load(d_out, state, 0, width)
                for fact in range(np.uint64(offsets[state]), np.uint64(offsets[state + 1])):
                    d_term, r, c = prior[fact] * d_state, relation[fact], context[fact]
                    add_to(d_relations, part * len(relations) + r, 0, d_term * load(contexts, c, 0, width))
                    add_to(d_contexts, part * len(contexts) + c, 0, d_term * load(relations, r, 0, width))

    @in_parallel
    def weigh(
        wanted: Floats, relations: Floats, contexts: Floats, offers: Any, weights: Floats, sums: Floats
    ) -> None:
        offsets, relation, context, prior, _ = offers
        bound = np.float32(LOGIT_BOUND)
        for state in prange(len(wanted)):
            wish, summed = load(wanted, state, 0, width), np.float32(0)
            for fact in range(np.uint64(offsets[state]), np.uint64(offsets[state + 1])):
                key = load(relations, relation[fact], 0, width) + load(contexts, context[fact], 0, width)
                weights[fact] = total(wish * key)
            for fact in range(np.uint64(offsets[state]), np.uint64(offsets[state + 1])):
                weights[fact] = prior[fact] * exp(max(min(weights[fact], bound), -bound))
            for fact in range(np.uint64(offsets[state]), np.uint64(offsets[state + 1])):
                summed += weights[fact]
            sums[state] = summed

    @in_parallel
    def d_weigh(
        wanted: Floats,
        relations: Floats,
        contexts: Floats,
        offers: Any,
        weights: Floats,
        d_weights: Floats,
        d_sums: Floats,
        d_wanted: Floats,
        d_relations: Floats,
        d_contexts: Floats,
    ) -> None:
        offsets, relation, context, _, parts = offers
        for part in prange(_PARTS):
            for state in range(parts[part], parts[part + 1]):
                wish = load(wanted, state, 0, width)
                d_wish = 0 * wish
                for fact in range(np.uint64(offsets[state]), np.uint64(offsets[state + 1])):
                    d_logit, r, c = (
                        (d_weights[fact] + d_sums[state]) * weights[fact],
                        relation[fact],
                        context[fact],
                    )
                    d_wish = d_wish + d_logit * (load(relations, r, 0, width) + load(contexts, c, 0, width))
                    add_to(d_relations, part * len(relations) + r, 0, d_logit * wish)
                    add_to(d_contexts, part * len(contexts) + c, 0, d_logit * wish)
                store(d_wanted, state, 0, d_wish)

    @in_parallel
    def arrive(
        vectors: Floats,
        scale: Floats,
        weights: Floats,
        relations: Floats,
        contexts: Floats,
        offers: Any,
        into: Ints,
        mass: Floats,
        weighted: Floats,
        plain: Floats,
    ) -> None:
        offsets, relation, context, _, parts = offers
        for part in prange(_PARTS):
            for state in range(parts[part], parts[part + 1]):
                vector = load(vectors, state, 0, width)
                for fact in range(np.uint64(offsets[state]), np.uint64(offsets[state + 1])):
                    end = into[fact]
                    if end >= 0:
                        flow = scale[state] * weights[fact]
                        gain = load(relations, relation[fact], 0, width)
                        message = vector * gain + load(contexts, context[fact], 0, width)
                        mass[np.uint32(end)] += flow
                        add_to(weighted, end, 0, flow * message)
                        add_to(plain, end, 0, message)

    @in_parallel
    def d_arrive(
        vectors: Floats,
        scale: Floats,
        weights: Floats,
        relations: Floats,
        contexts: Floats,
        offers: Any,
        into: Ints,
        d_mass: Floats,
        d_weighted: Floats,
        d_plain: Floats,
        d_vectors: Floats,
        d_scale: Floats,
        d_weights: Floats,
        d_relations: Floats,
        d_contexts: Floats,
    ) -> None:
        offsets, relation, context, _, parts = offers
        for part in prange(_PARTS):
            for state in range(parts[part], parts[part + 1]):
                vector = load(vectors, state, 0, width)
                d_vector, d_state = 0 * vector, np.float32(0)
                for fact in range(np.uint64(offsets[state]), np.uint64(offsets[state + 1])):
                    end, r, c = into[fact], relation[fact], context[fact]
                    d_weights[fact] = 0
                    if end >= 0:
                        gain, d_sum = load(relations, r, 0, width), load(d_weighted, end, 0, width)
                        message = vector * gain + load(contexts, c, 0, width)
                        d_flow = d_mass[np.uint32(end)] + total(d_sum * message)
                        d_message = scale[state] * weights[fact] * d_sum + load(d_plain, end, 0, width)
                        d_weights[fact] = d_flow * scale[state]
                        d_state += d_flow * weights[fact]
                        d_vector = d_vector + d_message * gain
                        add_to(d_relations, part * len(relations) + r, 0, d_message * vector)
                        add_to(d_contexts, part * len(contexts) + c, 0, d_message)
                store(d_vectors, state, 0, d_vector)
                d_scale[state] = d_state

    return SimpleNamespace(
        profile=profile, d_profile=d_profile, weigh=weigh, d_weigh=d_weigh, arrive=arrive, d_arrive=d_arrive
    )


def _run(function: Callable[..., None], *arguments: Any) -> None:
    """Call a kernel with arrays in place of tensors, and a plain tuple in place of `Offers`."""
    function(*(tuple(each) if isinstance(each, Offers) else as_numpy(each) for each in arguments))


def _copies(*tables: torch.Tensor) -> list[torch.Tensor]:
    return [table.new_zeros(_PARTS * len(table), table.shape[1]) for table in tables]


def _summed(copies: list[torch.Tensor]) -> list[torch.Tensor]:
    return [copy.unflatten(0, (_PARTS, -1)).sum(dim=0) for copy in copies]


class _Profiles(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, relations: torch.Tensor, contexts: torch.Tensor, offers: Offers) -> torch.Tensor:
        out = relations.new_empty(len(offers.offsets) - 1, relations.shape[1])
        _run(_kernels(out.shape[1]).profile, relations, contexts, offers, out)
        ctx.save_for_backward(relations, contexts)
        ctx.offers = offers
        return out

    @staticmethod
    def backward(ctx: Any, d_out: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        d_tables = _copies(*ctx.saved_tensors)
        _run(_kernels(d_out.shape[1]).d_profile, *ctx.saved_tensors, ctx.offers, d_out, *d_tables)
        return *_summed(d_tables), None


class _Weights(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
        wanted, relations, contexts, ctx.offers = arguments
        weights, sums = wanted.new_empty(len(ctx.offers.prior)), wanted.new_empty(len(wanted))
        _run(_kernels(wanted.shape[1]).weigh, *arguments, weights, sums)
        ctx.save_for_backward(wanted, relations, contexts, weights)
        return weights, sums

    @staticmethod
    def backward(ctx: Any, *d_outs: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        wanted, *tables, weights = ctx.saved_tensors
        d_wanted, d_tables = wanted.new_empty(wanted.shape), _copies(*tables)
        _run(
            _kernels(wanted.shape[1]).d_weigh,
            wanted,
            *tables,
            ctx.offers,
            weights,
            *d_outs,
            d_wanted,
            *d_tables,
        )
        return d_wanted, *_summed(d_tables), None


class _Arrivals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[torch.Tensor, ...]:
        *tensors, ctx.offers, ctx.into, count = arguments
        vectors = tensors[0]
        outs = vectors.new_zeros(count), *(vectors.new_zeros(count, vectors.shape[1]) for _ in range(2))
        _run(_kernels(vectors.shape[1]).arrive, *tensors, ctx.offers, ctx.into, *outs)
        ctx.save_for_backward(*tensors)
        return outs

    @staticmethod
    def backward(ctx: Any, *d_outs: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        tensors = ctx.saved_tensors
        d_inputs, d_tables = [each.new_empty(each.shape) for each in tensors[:3]], _copies(*tensors[3:])
        _run(
            _kernels(tensors[0].shape[1]).d_arrive,
            *tensors,
            ctx.offers,
            ctx.into,
            *d_outs,
            *d_inputs,
            *d_tables,
        )
        return *d_inputs, *_summed(d_tables), None, None, None
