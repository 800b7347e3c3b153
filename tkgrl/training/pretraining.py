"""Pretraining PathSum's policy on many tables and synthetic worlds at once."""

import math
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import chain, product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.cores import sharing_cores
from tkgrl._utils.devices import Device, choose_device
from tkgrl._utils.errors import UserError, as_list
from tkgrl._utils.files import checked_path
from tkgrl._utils.progress import bar, report, showing
from tkgrl._utils.seeding import seeded
from tkgrl._utils.settings import build_config, check_fields, setting
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.inputs import Inputs
from tkgrl.agents.pathsum.network import PortableNetwork
from tkgrl.agents.pathsum.policy import PathSumPolicy
from tkgrl.agents.pathsum.start import WEIGHTS_FORMAT
from tkgrl.agents.pathsum.time_scales import TimedQueries, TimeScales
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.data.attributes import Attributes
from tkgrl.data.columns import OBJECT, STEP, queries_of
from tkgrl.data.dataset import Dataset, check_dated, with_inverses
from tkgrl.data.graph.history import History
from tkgrl.data.graph.splits import check_forecastable
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.data.tables.options import OPTIONS
from tkgrl.data.worlds.generating import generate_world
from tkgrl.evaluation.ranks import Ranker
from tkgrl.interfaces.training import Optimisation
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.storage import read_tensors, write_tensors
from tkgrl.training.curves import TensorBoardWriter
from tkgrl.training.optimiser import Optimiser

MOST_FACTS = 80_000  # Of a table: the latest of its training period.
_REPLAYS, _LEAD_QUERIES, _VALID_QUERIES = 4_000, 15_000, 2_000
_QUERIES_A_DATASET = 64
_EARLY_SHARE = 0.1  # Of queries, drawn on a log scale of the facts before them, as if from smaller tables.

_DATASETS_AN_UPDATE = 4


class PretrainingData:
    """One dataset's training period, as a `network` that others share reads it."""

    def __init__(self, data: Dataset, network: PortableNetwork, validates: bool = False) -> None:
        train = data.train[-MOST_FACTS:]
        self._facts = with_inverses(train, data.num_relations)
        self._time_scales = TimeScales()
        self._time_scales.fit(train)
        self._valid = with_inverses(data.valid, data.num_relations) if validates else train[:0]
        history = History.of(
            np.concatenate([train, data.valid]) if validates else train, data.num_entities, data.num_relations
        )
        attributes = Attributes.of_entities(data.entities)
        self._traces = Traces(history, self._time_scales.scheme(attributes, counts_rows=True))
        self.policy = PathSumPolicy(
            network, PathSumConfig.partners, data.num_relations, attributes.informative
        )
        self.policy.to(network.trust.device)
        self.policy.choose_leads(self._traces, *self.drawn(_LEAD_QUERIES, np.random.default_rng(0)))
        self.policy.gather(self._traces, self._time_scales, self._facts, _REPLAYS)

    def drawn(self, count: int, rng: np.random.Generator) -> tuple[TimedQueries, Ints]:
        """Some training queries, and their answers."""
        size = len(self._facts) // 2
        is_early = rng.random(count) < _EARLY_SHARE
        rows = np.where(is_early, size ** rng.uniform(0.15, 1, count) - 1, rng.integers(size, size=count))
        facts = self._facts[rows.astype(np.int64) + size * rng.integers(2, size=count)]
        hidden = self._time_scales.draw_hidden(count, PathSumConfig.hidden_share / 2, rng)
        return self._time_scales.asked(self._traces.history, queries_of(facts), hidden), facts[:, OBJECT]

    def inputs(self, rng: np.random.Generator) -> Inputs:
        return self.policy.read(self._traces, self.drawn(_QUERIES_A_DATASET, rng)[0])[1]

    def loss(self, rng: np.random.Generator) -> torch.Tensor:
        queries, answers = self.drawn(_QUERIES_A_DATASET, rng)
        return -self.policy(self._traces, queries).probability(answers).log().mean()

    @torch.no_grad()
    def validation_mrr(self) -> float:
        """Of an even sample of the validation queries, under the default protocol."""

        def scorer(history: History, queries: Ints) -> Floats:
            return self.policy(self._traces, self._time_scales.asked(history, queries)).distribution()

        sample = self._valid[:: -(-len(self._valid) // _VALID_QUERIES)]
        return float(
            (1 / Ranker(sample, self._valid, "time-aware").rank(scorer, self._traces.history).mean).mean()
        )


@dataclass(frozen=True)
class PretrainingConfig:
    seed: int = setting(0, "seed of every random choice", 0, 2**32 - 1)
    worlds: int = setting(64, "synthetic worlds to learn from beside the tables", 0, 1000)
    world_facts: int = setting(30_000, "about how many facts each has", 500, 1_000_000)
    world_share: float = setting(
        0.75, "share of the queries that come from the worlds, if there are both", 0, 1
    )
    updates: int = setting(9000, "updates of 256 queries", 1)
    checkpoints: int = setting(6, "how often to validate and to save the state", 1, 10_000)
    width: int = setting(PathSumConfig.width, "width of the network; a run needs the same", 1, limits.WIDTH)
    learning_rate: float = setting(4e-3, "the peak learning rate", 0, 10)

    def __post_init__(self) -> None:
        check_fields(self)


def pretrain_weights(
    tables: Sequence[DatasetSource] = (),
    *,
    out: str | os.PathLike[str],
    hold_out: Sequence[DatasetSource] = (),
    resume: bool = False,
    device: Device = "auto",
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Pretrain PathSum's policy, and write the weights for `start`. Returns what the file records of them.

    The resumable state and the TensorBoard events of `a.safetensors` go in the folder `a-training`.

    Args:
        tables: Whatever `load_dataset` takes, or folders of tables. Only their training periods are used.
        out: The `.safetensors` file to write.
        hold_out: Tables not to learn from, even if among `tables`. Their validation chooses the weights.
        resume: Go on from the last checkpoint. The tables and the settings must be the same.
        device: `cpu`, `cuda`, or `auto` for a card if one works.
        progress: Report on standard error.
        settings: Those that `tkgrl pretrain --help` lists, and the options with which every table is read.
    """
    reading = {key: settings.pop(key) for key in OPTIONS if key in settings}
    config = build_config(PretrainingConfig, settings)
    file = checked_path(out, "The file of weights")
    if file.suffix != ".safetensors":
        raise UserError(f"{file} must end in .safetensors.")
    state = file.with_name(f"{file.stem}-training") / "state.safetensors"
    _check_output(file, state, resume)
    chosen_device = choose_device(device)
    held = _loaded(hold_out, reading)
    for data in held:
        check_forecastable(data)
    learnt = [
        data for data in _loaded(tables, reading) if data.fingerprint not in {d.fingerprint for d in held}
    ]
    _check_held_apart(learnt, held)
    if not (learnt or config.worlds):
        raise UserError("There is nothing to learn from. Give a table, or some --worlds.")
    with RunFolder(state.parent).locked(), showing(progress), sharing_cores():
        _check_output(file, state, resume)  # Another process may have written it meanwhile.
        try:
            return _Pretrainer(config, learnt, held, chosen_device, state).train(file)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note("Go on from the last checkpoint with --resume.")
            raise


def _check_output(file: Path, state: Path, resume: bool) -> None:
    if not resume and (file.exists() or state.exists()):
        raise UserError(f"{file} has been started before. Choose another name, or go on with --resume.")
    if not resume or state.exists():
        return
    # One that was stopped before its first checkpoint was whole starts over.
    if file.exists() and read_tensors(file)[1].get("finished", True):
        raise UserError(f"There is no {state} to go on from, and {file} is finished. Choose another name.")
    if not state.parent.is_dir():
        raise UserError(f"There is no {state} to go on from. Leave out --resume.")


def _check_held_apart(learnt: list[Dataset], held: list[Dataset]) -> None:
    """Refuse to learn the events that choose the weights, as when a pattern takes in a held-out file."""
    for judge, data in product(held, learnt):
        if set(judge.entities.names).isdisjoint(data.entities.names):
            continue
        judged = _named(judge, judge.valid)
        if 2 * len(judged & _named(data, data.train[-MOST_FACTS:])) > len(judged):
            raise UserError(
                f"{judge.name} is held out, but its validation events are among those of {data.name}, which "
                "would be learnt. Leave them out of that table, or hold out another."
            )


def _named(data: Dataset, facts: Ints) -> set[tuple[str, str, str, str | int]]:
    times = {step: data.timeline.label(step) for step in np.unique(facts[:, STEP]).tolist()}
    return {
        (data.entities[s], data.relations[r], data.entities[o], times[t]) for s, r, o, t in facts.tolist()
    }


def _loaded(tables: Sequence[DatasetSource], reading: dict[str, Any]) -> list[Dataset]:
    sources: list[Any] = []
    for source in as_list("tables", tables, Dataset):
        files = (
            sorted(Path(source).iterdir())
            if isinstance(source, str | os.PathLike) and Path(source).is_dir()
            else []
        )
        is_benchmark = any(file.stem.lower() == "train" for file in files)
        sources += [file for file in files if file.name[0] != "."] if files and not is_benchmark else [source]
    datasets = [load_dataset(source, **reading) for source in sources]
    for data in datasets:
        check_dated(data, "Pretraining")
        if len(data.background) or data.asked_relations:
            raise UserError("Pretraining takes no background or relations. Leave that out.")
    return datasets


class _Pretrainer:
    def __init__(
        self,
        config: PretrainingConfig,
        learnt: list[Dataset],
        held: list[Dataset],
        device: torch.device,
        state: Path,
    ) -> None:
        self._config, self._state = config, state
        tables = {
            role: [[data.name, data.fingerprint] for data in datasets]
            for role, datasets in (("tables", learnt), ("held_out", held))
        }
        self._about: dict[str, Any] = {"settings": asdict(config), **tables, "updates": 0}
        saved, self._saved_about = read_tensors(state) if state.exists() else ({}, self._about)
        if any(self._saved_about.get(key) != self._about[key] for key in ("settings", *tables)):
            raise UserError(f"{state.parent} was started with other tables or settings. Give the same again.")
        with seeded(config.seed, 0):
            self._network = network = PortableNetwork(0, config.width).to(device)
        report(f"Reading {len(learnt)} table(s) and {config.worlds} synthetic world(s)")
        worlds = (generate_world(number, config.seed, config.world_facts) for number in range(config.worlds))
        self._datasets = [PretrainingData(data, network) for data in chain(learnt, worlds)]
        names = [data.name for data in held]
        labels = (f"{name}-{n}" if names.count(name) > 1 else name for n, name in enumerate(names, 1))
        self._judges = {
            label: PretrainingData(data, network, validates=True)
            for label, data in zip(labels, held, strict=True)
        }
        shares = (
            np.array(
                [(1 - config.world_share) / max(len(learnt), 1)] * len(learnt)
                + [config.world_share / max(config.worlds, 1)] * config.worlds
            )
            + 1e-12
        )
        self._shares = shares / shares.sum()

        samples = [dataset.inputs(np.random.default_rng(config.seed)) for dataset in self._datasets]
        query, entity = (
            np.concatenate([getattr(sample, part) for sample in samples]) for part in ("query", "entity")
        )
        network.standardise(samples[0]._replace(query=query, entity=entity))
        rules = Optimisation(
            network.parameters(),
            config.learning_rate,
            0.1,
            max_gradient_norm=1.0,
            schedule="linear",
            warmup=0.05,
            muon=network.matrices(),
        )
        self._optimiser = Optimiser(rules, 1, config.updates)
        if saved:
            network.load_state_dict({name: saved[f"network.{name}"] for name in network.state_dict()})
            self._optimiser.restore(saved)

    def train(self, file: Path) -> dict[str, Any]:
        with closing(TensorBoardWriter(self._state.parent, self._saved_about["updates"] + 1)) as events:
            return self._train(file, events)

    def _train(self, file: Path, events: TensorBoardWriter) -> dict[str, Any]:
        config, at = self._config, self._saved_about
        for end in sorted(
            {math.ceil(config.updates * (n + 1) / config.checkpoints) for n in range(config.checkpoints)}
        ):
            if end <= at["updates"]:
                continue
            loss = self._learn(range(at["updates"], end), events)
            self._network.eval()
            scores = {label: judge.validation_mrr() for label, judge in self._judges.items()}
            mean = fmean(scores.values()) if scores else None
            at = at | {"updates": end}
            if mean is None or mean > at.get("best", {}).get("mean", -1):
                at["best"] = {"updates": end, "mrr": scores} | ({} if mean is None else {"mean": mean})
                notes = at | {"format": WEIGHTS_FORMAT, "finished": False}
                write_tensors(file, self._network.portable_weights(), notes)
            events.scalars({f"valid/mrr/{name}": score for name, score in scores.items()}, end)
            write_tensors(
                self._state, self._network.state_dict(prefix="network.") | self._optimiser.state(), at
            )
            report(
                f"update {end:,}/{config.updates:,}: loss {loss:.3f}"
                + "".join(f", {name} {100 * score:.2f}" for name, score in scores.items())
            )
        best_weights, notes = read_tensors(file)
        write_tensors(file, best_weights, notes | {"finished": True})
        return at

    def _learn(self, updates: range, events: TensorBoardWriter) -> float:
        """Take those `updates`, and return their mean loss."""
        self._network.train()
        losses = []
        with (
            seeded(self._config.seed, 1, updates.start) as rng,
            torch.enable_grad(),
            bar("pretraining", len(updates), " updates") as shown,
        ):
            for update in updates:
                drawn = rng.choice(len(self._datasets), _DATASETS_AN_UPDATE, p=self._shares)
                loss = torch.stack([self._datasets[number].loss(rng) for number in drawn]).mean()
                norm = self._optimiser.step(loss, update)
                losses.append(loss.item())
                shown.update()
                if not len(losses) % 25:
                    events.scalars(
                        {"pretraining/loss": fmean(losses[-25:]), "pretraining/gradient_norm": norm},
                        update + 1,
                    )
        return fmean(losses)
