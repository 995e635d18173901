"""Labels over a graph of (N, k) neighbour indices with an (N, k) mask of the edges that count."""

import numpy as np

from boltsight.jit import inlined, kernel


def groups(labels: np.ndarray) -> list[np.ndarray]:
    """The indices of each label that occurs, in the labels' order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []


def joined(labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Labels from 0 up, with each pair of labels in `first` and `second` made one, under the lowest of them."""
    roots = _roots(int(labels.max(initial=0)) + 1, first.astype(np.int64), second.astype(np.int64))
    return roots[labels]


def components(neighbours: np.ndarray, edges: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    """A label for each point, shared along the edges, and where `labels` was shared."""
    labels = np.arange(len(neighbours)) if labels is None else labels
    others = labels[neighbours]
    rows, columns = np.nonzero(edges & (others != labels[:, None]))
    return joined(labels, labels[rows], others[rows, columns])


def spread(labels: np.ndarray, neighbours: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Give each point with the label -1 that of its nearest labelled neighbour, ring by ring, as far as edges lead."""
    labels, waiting = labels.copy(), np.flatnonzero(labels < 0)
    while len(waiting):
        offers = np.where(edges[waiting], labels[neighbours[waiting]], -1)
        taken = offers[np.arange(len(waiting)), (offers >= 0).argmax(1)]
        if (taken < 0).all():
            break
        labels[waiting], waiting = taken, waiting[taken < 0]
    return labels


@inlined
def _root(parents: np.ndarray, label: int) -> int:
    while parents[label] != label:
        parents[label] = parents[parents[label]]
        label = parents[label]
    return label


@kernel
def _roots(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    parents = np.arange(count)
    for i in range(len(first)):
        a, b = _root(parents, first[i]), _root(parents, second[i])
        parents[max(a, b)] = min(a, b)
    for label in range(count):
        parents[label] = parents[parents[label]]
    return parents
