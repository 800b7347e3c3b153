"""Evidence in plain sentences, for the terminal and the page alike. Each number says what it counts."""

from typing import Protocol

from tkgrl._utils.errors import counted
from tkgrl.forecasts.evidence import Count, EvidencePath, Fact, Query, Step, Terms

_NEGLIGIBLE, _LEAST = 0.01, 5e-5  # Of all of an answer's paths, and as a probability.
_FEW_CASES = 10
# Columns with such names say no more than "from" and "to" do.
_PLAIN_COLUMNS = {
    "subject",
    "source",
    "src",
    "from",
    "head",
    "object",
    "target",
    "dst",
    "destination",
    "to",
    "tail",
}

# What is said of a step that facts only support, in a forecast of the relation.
_OF_RELATIONS = {
    "jump": "such events have happened elsewhere",
    "group-mates": "such events have happened between the groups of {here} and {to}",
    "role-mates": "such events have happened between others of the same kinds as {here} and {to}",
    "sequel": "such events have followed those that {here} and {to} have had",
    "subject's habit": "{here} has done this before",
    "object's habit": "this has been done to {to} before",
}
_WITHOUT_FACTS = "the model gives {to} some chance, without any fact to show for it"


class _Explained(Protocol):
    @property
    def paths(self) -> list[EvidencePath] | None: ...
    @property
    def remainder(self) -> float | None: ...


def shown_paths(answer: _Explained) -> tuple[list[EvidencePath], float]:
    """The paths that are worth reading, and the weight of all others."""
    paths, rest = answer.paths or [], answer.remainder or 0.0
    least = max(_NEGLIGIBLE * (rest + sum(path.probability for path in paths)), _LEAST)
    shown = paths[:1] + [path for path in paths[1:] if path.probability >= least]
    return shown, rest + sum(path.probability for path in paths[len(shown) :])


def sentence(path: EvidencePath, query: Query, answer: str, terms: Terms) -> str:
    """Why `path` speaks for `answer`."""
    steps, turns = _without_turning_back(path.steps, query.start)
    back = f"went to {' and '.join(turns)} and back on one fact"
    if not steps:
        return f"The walk {back}, which is no evidence." if turns else f"The walk stayed at {query.start}."
    stops = [query.start, *(step.to for step in steps)]
    clauses = [_clause(here, step, query, terms) for here, step in zip(stops, steps, strict=False)]
    if len(steps) > 1:
        words = f"By way of {' and '.join(stops[1:-1])}: {'; then '.join(clauses)}."
    elif steps[0].kind == "fact" and steps[0].facts:
        words = _of_the_pair(steps[0], path.asked, query, answer, terms)
    else:
        [clause] = clauses
        words = f"{clause if clause.startswith(tuple(stops)) else clause[0].upper() + clause[1:]}."
    return f"{words} The walk also {back}, which adds nothing." if turns else words


def cited_steps(path: EvidencePath) -> list[Step]:
    """Those with facts to list. A way back over the same facts would only repeat them."""
    earlier = [[], *(step.facts for step in path.steps)]
    return [step for step, before in zip(path.steps, earlier, strict=False) if step.facts not in ([], before)]


def needs_tally(step: Step) -> bool:
    """Not if all that it stands on is one row, which is listed."""
    return len(step.facts) < (step.total or 0) or (step.rows or 0) > 1


def tally(step: Step) -> str:
    """Which facts the model used for `step`, and which of them are listed."""
    total = step.total or len(step.facts)
    alike = step.alike or total
    words = f"The model used {counted(total, 'fact')}"
    if (step.rows or 0) > total:
        words += f" in {step.rows:,} rows"
    parts = [f"{alike:,} of that {'event' if step.kind == 'fact' else 'kind'}"] * (alike < total)
    if step.recent is not None and total > 1:
        recent = "all" if step.recent == total else f"{step.recent:,}" if step.recent else "none"
        parts.append(f"{recent} since {step.since}")
    if parts:
        words += f" ({'; '.join(parts)})"
    if len(step.facts) < total:
        words += (
            ". This weighed most" if len(step.facts) == 1 else f". These {len(step.facts):,} weighed most"
        )
    return words


def track_record(path: EvidencePath, query: Query) -> str:
    """In words, or nothing if the path has no pattern to follow."""
    record = path.track_record
    # No record follows a path that comes back to its start.
    comes_back = len(path.steps) > 1 and any(step.to == query.start for step in path.steps)
    if record is None or comes_back or not all(step.facts for step in path.steps):
        return ""
    if not record.cases:
        return "Such a path has no track record yet."
    right, cases = record.right, record.cases
    share = f" ({right / cases:.0%})" if cases >= _FEW_CASES and 200 * right > cases else ""
    how_many = f"{right:,}" if right else "none"
    if record.windows:
        return (
            f"At the starts of the last {counted(record.windows, 'window')} of this length, such paths from "
            f"{query.start} over facts as recent pointed at {counted(cases, 'event')}; "
            f"{how_many} then happened{share}."
        )
    return (
        f"On {counted(record.questions or 0, 'earlier question')} like this, such paths over facts as "
        f"recent gave {counted(cases, 'answer')}; {how_many} {'was' if right < 2 else 'were'} right{share}."
    )


def event_words(fact: Fact, terms: Terms) -> str:
    kind = "an event" if terms.relation is None else f'"{fact.relation}"'
    if terms.undirected:
        return f"{kind} between {fact.subject} and {fact.object}"
    if {terms.subject.casefold(), terms.object.casefold()} <= _PLAIN_COLUMNS:
        return f"{kind} from {fact.subject} to {fact.object}"
    ends = f"{fact.subject} as {terms.subject} and {fact.object} as {terms.object}"
    return ends if terms.relation is None else f"{kind} with {ends}"


def lead_of(step: Step) -> Fact:
    return step.lead or step.facts[0]


def _without_turning_back(steps: list[Step], start: str) -> tuple[list[Step], list[str]]:
    """`steps`, less each two that cross one fact there and back, and where those turned."""
    kept, turns = list[Step](), []
    for step in steps:
        came_from = kept[-2].to if len(kept) > 1 else start
        is_return = (
            bool(kept) and step.to == came_from != kept[-1].to and step.kind == kept[-1].kind == "fact"
        )
        if is_return and set(step.facts) & set(kept[-1].facts):
            turns.append(kept.pop().to)
        else:
            kept.append(step)
    return kept, turns


def _times(rows: int) -> str:
    return {1: "once", 2: "twice"}.get(rows, f"{rows:,} times")


def _how_often(count: Count) -> str:
    if isinstance(count.last, int):
        when, spread = f"in step {count.last}", f" in {count.times:,} steps"
    elif "T" in str(count.last):  # It has a time of day.
        when, spread = f"at {count.last}", f" at {count.times:,} different times"
    else:
        when, spread = f"on {count.last}", f" on {count.times:,} dates"
    if count.times == 1:
        return f"{_times(count.rows)}, {when}"
    return f"{_times(count.rows)}{spread * (count.times < count.rows)}, last {when}"


def _of_the_pair(step: Step, asked: Count | None, query: Query, answer: str, terms: Terms) -> str:
    lead = lead_of(step)
    subject, relation, object_ = (
        answer if part is None else part for part in (query.subject, query.relation, query.object)
    )
    ways = [(subject, object_), (object_, subject)][: 1 + terms.undirected]
    is_same = lead.relation == relation and (lead.subject, lead.object) in ways
    if lead.time is None or step.count is None:
        return f"{'It is known already' if is_same else 'The two are linked'}: {event_words(lead, terms)}."
    if is_same:
        return f"It has happened before: {_how_often(step.count)}."
    words = f"The two have had another event: {event_words(lead, terms)}, {_how_often(step.count)}."
    if asked is None:
        return words
    happened = f"happened {_times(asked.rows)}" if asked.rows else "never happened"
    return f"{words} The event that is forecast has {happened}."


def _clause(here: str, step: Step, query: Query, terms: Terms) -> str:
    if not step.facts:
        return _WITHOUT_FACTS.format(to="it" if query.relation is None else step.to)
    if step.kind == "fact":
        return event_words(lead_of(step), terms)
    if query.relation is None and step.kind in _OF_RELATIONS:
        return _OF_RELATIONS[step.kind].format(here=here, to=step.to)
    if step.kind not in ("jump", "group", "group-mates", "role-mates"):
        return f'a step of the kind "{step.kind}" leads from {here} to {step.to}'
    return _leap(here, step, terms)


def _leap(here: str, step: Step, terms: Terms) -> str:
    """A step to a name for what that has had with anyone, or with those that are like `here`."""
    lead, count = lead_of(step), step.count
    side = count.side if count else "object" if lead.object == step.to else "subject"
    part = "part" if terms.undirected else f"the {getattr(terms, side)}"
    of_what = f' of "{lead.relation}"' if terms.relation else " of an event" * terms.undirected
    has_been = f"has been {part}{of_what}" + (f" {_times(count.rows)}" if count and count.rows else "")
    if step.kind.endswith("-mates"):
        others = counted(count.partners, "other") if count and count.rows else "others"
        if step.kind == "group-mates":
            whose = "" if step.shared == here else f", the group of {here}"
            return f"{step.to} {has_been} with {others} of {step.shared}{whose}"
        if step.shared:
            return f'{step.to} {has_been} with {others} of the same kind as {here}, "{step.shared}"'
        return f"{step.to} {has_been} with {others} in no larger group, like {here}"
    if count and count.rows > 1:
        has_been += (
            f", with {count.partners:,} partners" if count.partners > 1 else ", always with one partner"
        )
    if step.kind == "group":
        likewise = "" if step.shared == here else f", as {here} does"
        return f"{step.to} belongs to {step.shared}{likewise}, and {has_been}"
    return f"{step.to} {has_been}"
