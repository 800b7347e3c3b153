"""Counting the rivals that beat a true answer."""

import numpy as np

from tkgrl._kernels.compiling import kernel
from tkgrl._utils.arrays import Floats, Ints


def _plain_count_rivals(scores: Floats, rows: Ints, answers: Ints, ranges: Ints, filtered: Ints) -> Ints:
    counts = np.empty((len(rows), 2), dtype=np.int64)
    for query, (row, answer, (start, end)) in enumerate(zip(scores[rows], answers, ranges, strict=True)):
        rivals = np.delete(row, np.append(filtered[start:end], answer))
        counts[query] = (
            -1 if np.isnan(row).any() else (rivals > row[answer]).sum(),
            (rivals == row[answer]).sum(),
        )
    return counts


@kernel(_plain_count_rivals)
def count_rivals(scores: Floats, rows: Ints, answers: Ints, ranges: Ints, filtered: Ints) -> Ints:
    """[Q, 2]: the rivals that score higher and the same. Higher is -1 where the row holds a NaN."""
    counts = np.empty((len(rows), 2), dtype=np.int64)
    for query in range(len(rows)):
        row, answer = scores[rows[query]], answers[query]
        of_answer = row[answer]
        higher, equal, broken = 0, -1, False  # The answer is equal to itself.
        for entity in range(len(row)):
            higher += row[entity] > of_answer
            equal += row[entity] == of_answer
            broken |= row[entity] != row[entity]
        for entity in filtered[ranges[query, 0] : ranges[query, 1]]:
            if entity != answer:
                higher -= row[entity] > of_answer
                equal -= row[entity] == of_answer
        counts[query, 0], counts[query, 1] = -1 if broken else higher, equal
    return counts
