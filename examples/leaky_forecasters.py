"""Two forecasters that cheat on purpose, and the call that catches them: python leaky_forecasters.py"""

import numpy as np

import tkgrl
from tkgrl.extend import Floats, History, Ints


class ReadsTheBatch(tkgrl.Forecaster):
    """Favours whoever else is asked about at that time. That leaks: each fact is asked from both ends."""

    def score(self, history: History, queries: Ints) -> Floats:
        return np.tile(np.bincount(queries[:, 0], minlength=self.num_entities), (len(queries), 1))


class WidensTheView(tkgrl.Forecaster):
    """Reaches past the view's cutoff through a private attribute."""

    def score(self, history: History, queries: Ints) -> Floats:
        rows, answers, counts = History(history._index).answer_counts(queries[:, 0], queries[:, 1])
        scores = np.zeros((len(queries), self.num_entities))
        scores[rows, answers] = counts
        return scores


if __name__ == "__main__":
    for cheat in (ReadsTheBatch, WidensTheView):
        try:
            tkgrl.check_forecaster(cheat)
        except tkgrl.ContractError as error:
            print(f"{cheat.__name__}\n{error}\n")
