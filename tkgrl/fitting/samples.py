"""A few explained queries, to watch a model's paths change as it trains."""

from tkgrl.answering.asking import ask
from tkgrl.core.arrays import Ints
from tkgrl.core.errors import printable
from tkgrl.data.columns import OBJECT, queries_of
from tkgrl.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.outputs.text import answers_text

_SAMPLES = 4


def sample_evidence(model: Forecaster, history: History, asked: Ints) -> str:
    """The top answers and paths for the same few of the facts `asked` [Q, 4], beside the true answers."""
    blocks = []
    for fact in asked[:: max(len(asked) // _SAMPLES, 1)][:_SAMPLES]:
        forecast = ask(model, history, queries_of(fact), top=2, paths=2)
        blocks.append(
            f"{answers_text(forecast)}\n\nTrue answer: {printable(model.names.entities[fact[OBJECT]])}"
        )
    return f"\n\n{'=' * 80}\n\n".join(blocks)
