"""Write the stored runs of one format version. Run it once, with that release of tkgrl on the path:

python tests/released/write_runs.py tests/released/format-2

All data is synthetic. `answers.json` has what the release itself answered, by the same `answers` that
the tests call.
"""

import json
import shutil
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

import tkgrl

ENTITIES = [f"{role} ({place})" for place in ("Ash", "Birch") for role in ("Army", "Mayor", "Press")]
ENTITIES += ["Ash", "Birch"]
RELATIONS = ["meets", "pays", "sues", "thanks", "warns"]
TYPES = [("name", "side", "type")]
TYPES += [(name, side, name.split()[0]) for name in ENTITIES for side in ("subject", "object")]

_WALKER = {"beam": 8, "first_actions": 12, "max_actions": 6, "shaping_steps": 5, "learning_rate": 0.03}
SMALL = {
    "pathsum": {"width": 4, "review_width": 4, "partners": 4, "review_candidates": 6},
    "titer": {f"{part}_width": 4 for part in ("entity", "time", "relation", "state", "hidden")} | _WALKER,
    "cluster": {"width": 4, "time_width": 4, "graphs": 3} | _WALKER,
    "recurrency": {},
    "regcn": {"width": 4, "channels": 2},
    "cygnet": {"width": 4},
    "hip": {"width": 4, "channels": 2, "window": 2, "rollout_steps": 2},
    "lgh-hkf": {"width": 4, "channels": 2},
    "targcn": {"width": 4, "affinity_width": 2, "neighbours": 5},
    "know-evolve": {"width": 4, "relation_width": 2},
    "ftag": {"width": 4, "window": 2, "heads": 2, "feed_forward": 4, "negatives": 4},
}
# Folder: the agent, and what else `fit` is given.
RUNS = {agent: (agent, {}) for agent in SMALL} | {
    "relation": ("regcn", {"task": "relation"}),
    "time": ("know-evolve", {"task": "time"}),
    "interpolation": ("targcn", {"task": "interpolation", "epochs": 30, "patience": 0, "nearness": 0.0}),
    "one-shot": ("ftag", {"task": "one-shot", "least_facts": 20, "most_facts": 100, "assignment": 1}),
    "reranked": ("titer", {"critic": "regcn", "rerank": True}),
    "refit": ("titer", {"refit": True}),
    "table": ("recurrency", {"columns": "who,did,whom,day", "date_format": "%d/%m/%Y"}),
}
# Folder: the agent, what else `fit` is given, and the epochs after which it is stopped.
UNFINISHED = {
    "unfinished-titer": ("titer", {"critic": "cygnet"}, 1),
    "unfinished-pathsum": ("pathsum", {"review": False, "learning_rate": 5e-4}, 1),
}

# From format 2 on. PathSum at its default width starts from the shipped weights.
LATER_RUNS = {
    "pretrained": ("pathsum", {"width": 64, "epochs": 1}),
    "value-head": ("titer", {"algorithm": "ppo", "rollouts": 2}),
    "torch-optimiser": ("titer", {"optimiser": "rmsprop"}),
    "teacher": ("titer", {"critic": "recurrency"}),
    "two-sided": ("titer", {"two_sided": True, "keep": "source", "entities": TYPES}),
    "missing-tokens": ("recurrency", {}),
}
LATER_UNFINISHED = {
    "unfinished-value-head": ("titer", {"algorithm": "ppo", "rollouts": 2}, 1),
    "unfinished-torch-optimiser": ("titer", {"optimiser": "rmsprop"}, 1),
    "unfinished-cluster": ("cluster", {}, 1),
}


def events():
    """Each subject has two usual partners, and sometimes strays from them."""
    rng = np.random.default_rng(0)
    subjects, days = rng.integers(8, size=420), np.sort(rng.integers(30, size=420))
    relations = rng.choice(5, size=420, p=[0.4, 0.15, 0.15, 0.15, 0.15])
    habits = 1 + (relations == 4)
    objects = (subjects + np.where(rng.random(420) < 0.7, habits, rng.integers(1, 8, 420))) % 8
    return [
        (ENTITIES[s], RELATIONS[r], ENTITIES[o], f"2024-03-{day + 1:02}")
        for s, r, o, day in zip(subjects, relations, objects, days, strict=True)
    ]


def answers(run, only=None):
    """Scores within the data and after it, and whatever else the run can be asked, or `only` some of that."""
    queries = [[s, (3 * s + step) % 10, step] for step in (12, 28, 33) for s in (0, 3, 6)]
    found = {"scores": run.score(queries).astype(float).clip(-99).round(6).tolist()}
    asked = {"subject": ENTITIES[1], "relation": "meets"}
    questions = {
        "predict": lambda: run.predict(**asked, top=3),
        "explain": lambda: run.explain(**asked, top=2, paths=1),
        "relation": lambda: run.predict(subject=ENTITIES[1], object=ENTITIES[2], top=3),
        "when": lambda: run.when(**asked, object=ENTITIES[2], within=10),
        "support": lambda: run.predict(subject=ENTITIES[1], support=(*ENTITIES[3:5], "2024-03-20"), top=3),
    }
    for name, question in questions.items():
        if only is not None and name not in only:
            continue
        try:
            forecast = question().to_dict()
        except tkgrl.UserError:
            continue
        if name == "when":
            found[name] = [forecast[key] for key in ("earliest", "time", "latest")]
        else:
            found[name] = {
                answer.get("entity") or answer["relation"]: answer["probability"]
                for answer in forecast["answers"]
            }
    return found


def evidence(run):
    """The facts on the best path to each top answer, with their kept cells. None if it has no paths."""
    try:
        forecast = run.explain(subject=ENTITIES[1], relation="meets", top=2, paths=1)
    except tkgrl.UserError:
        return None
    return [
        [fact.subject, fact.relation, fact.object, fact.time, list(getattr(fact, "rows", ()))]
        for answer in forecast.answers
        for path in answer.paths
        for step in path.steps
        for fact in step.facts
    ]


def table_text(name):
    """The file that the run `name` is trained on, or None if it is not read from one."""
    if name == "table":
        return "day,who,whom,did\n" + "".join(f"{day[8:]}/03/2024,{s},{o},{r}\n" for s, r, o, day in events())
    if name == "two-sided":
        rows = (f"{','.join(event)},report {number % 9}\n" for number, event in enumerate(events()))
        return "subject,relation,object,date,source\n" + "".join(rows)
    if name == "missing-tokens":  # Its release read these as names.
        rows = [*events(), ("Ash", "meets", "#N/A", "2024-03-09"), ("\\N", "pays", "Ash", "2024-03-11")]
        return "".join(f"{','.join(row)}\n" for row in rows)
    return None


def train(name, agent, given, folder, scratch):
    dataset = replace(tkgrl.load_dataset(events()), name="habits", synthetic=True)
    if text := table_text(name):
        dataset = scratch / "events.csv"
        dataset.write_text(text, encoding="utf-8")
    given = given | {key: folder / given[key] for key in given.keys() & {"critic"}}
    settings = {"epochs": 2, "device": "cpu", "progress": False} | SMALL[agent] | given
    return tkgrl.fit(agent, dataset, out=folder / name, **settings)


def stopping_after(epochs):
    """Interrupts training as soon as the checkpoint of that epoch is in place."""
    rename, saved = Path.replace, []

    def replace_and_stop(source, target):
        rename(source, target)
        saved.append(Path(target).name)
        if saved.count("state.safetensors") == epochs:
            raise KeyboardInterrupt

    return patch.object(Path, "replace", replace_and_stop)


def main(folder, scratch):
    warnings.simplefilter("ignore", tkgrl.DataWarning)
    runs = {name: train(name, *plan, folder, scratch) for name, plan in (RUNS | LATER_RUNS).items()}
    stored = {name: answers(run) for name, run in runs.items()}
    stored["evidence"] = {name: facts for name, run in runs.items() if (facts := evidence(run))}
    for name, (agent, given, epochs) in (UNFINISHED | LATER_UNFINISHED).items():
        stored[f"{name}, resumed"] = answers(train(name, agent, given, folder, scratch))
        shutil.rmtree(folder / name)
        try:
            with stopping_after(epochs):
                train(name, agent, given, folder, scratch)
        except KeyboardInterrupt:
            stored[name] = answers(tkgrl.load_run(folder / name))
    for unread in (*folder.rglob("events.out.*"), *folder.rglob(".lock")):
        unread.unlink()
    for name in ("pathsum", "pretrained"):  # These are large, and only for resuming.
        (folder / name / "state.safetensors").unlink()
    lines = (f"{json.dumps(name)}: {json.dumps(found)}" for name, found in stored.items())
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
