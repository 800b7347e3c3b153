"""A script in the place of a language model. It reads the same question, and calls the same tools."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Mapping

import tkgrl


def play(question: str, tools: Mapping[str, Callable[..., str]]) -> None:
    """Favour whoever has lately had this relation with the given entity, then any, then with anyone."""
    [(subject, relation, object_)] = re.findall(r"will happen: .*? \| (.*) \| (.*) \| (.*)", question)
    given, role, wanted = (object_, "object", "subject") if subject == "?" else (subject, "subject", "object")
    points = Counter[str]()
    evidence = dict[str, str]()

    for weight, which in ((3, {"relation": relation, "role": role}), (1, {})):
        for place, line in enumerate(tools["facts"](given, **which, limit=50).splitlines()):
            if len(parts := line.split(" | ")) == 4:  # The latest come first.
                partner = parts[3] if parts[1] == given else parts[1]
                points[partner] += weight * 1000 // (place + 3)
                evidence.setdefault(partner, line)

    for place, line in enumerate(tools["counts"](wanted, relation, last=60, limit=50).splitlines()):
        if len(parts := line.split(" | ")) == 2:
            points[parts[1]] += 100 // (place + 3)

    names = [name for name, _ in points.most_common(100)] or [given]
    tools["answer"](names, [evidence[names[0]]] if names[0] in evidence else [])


if __name__ == "__main__":
    result = tkgrl.evaluate_tool_user(play, sys.argv[1] if sys.argv[1:] else "demo")
    episodes = result["episodes"]
    print(f"MRR {100 * result['test']['mrr']:.1f}")
    print(f"Real citations: {episodes['real']:.0%}. Linked answers: {episodes['linked']:.0%}")
