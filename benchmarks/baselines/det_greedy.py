"""DetGreedy, of Geyik, Ambler and Kenthapadi, "Fairness-Aware Ranking in Search & Recommendation Systems
with Application to LinkedIn Talent Search" (2019). It needs each document's group when it ranks.
"""

import numpy as np


def det_greedy(scores, group, query):
    """New scores, whose order keeps each group near its share of the query in every prefix.

    Place k takes the best remaining document of the groups under floor(k * share) or, if there is none,
    of the groups under ceil(k * share).
    """
    reranked = np.empty(len(scores))
    for one in np.unique(query):
        rows = np.flatnonzero(query == one)
        waiting, total = list(rows[np.argsort(-scores[rows], kind="stable")]), len(rows)
        sizes = np.bincount(group[rows])
        taken = np.zeros_like(sizes)
        for k in range(1, total + 1):
            short = taken < k * sizes // total
            allowed = short if short.any() else taken * total < k * sizes
            best = next(row for row in waiting if allowed[group[row]])
            waiting.remove(best)
            taken[group[best]] += 1
            reranked[best] = -k
    return reranked
