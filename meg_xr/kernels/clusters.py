"""Clusters of neighbouring sensors and times above a threshold, for many maps at once."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components


@dataclass
class Clustering:
    """``neighbours`` is (sensor, most): each sensor's neighbours, as steps along a flat map; 0 pads."""

    threshold: float
    n_times: int
    neighbours: np.ndarray

    @classmethod
    def over(cls, adjacency: sparse.sparray, n_times: int, threshold: float) -> "Clustering":
        upper = sparse.triu(adjacency + adjacency.T, k=1)
        links = (upper + upper.T).tocsr()
        counts = np.diff(links.indptr)
        neighbours = np.zeros((len(counts), counts.max(initial=0)), np.int64)
        sensors = np.repeat(np.arange(len(counts)), counts)
        neighbours[sensors, np.arange(links.nnz) - links.indptr[sensors]] = (
            links.indices - sensors
        ) * n_times
        return cls(threshold, n_times, neighbours)

    def find(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points above threshold in (map, sensor x time), flat; their clusters; each cluster's mass.

        Consecutive times at a sensor are first joined into runs. Two runs at neighbouring sensors overlap
        only if one holds the other's start, so only the starts look for neighbours.
        """
        points = np.flatnonzero(maps > self.threshold)
        if not len(points):
            return points, points, np.zeros(0)
        opens = np.r_[True, np.diff(points) != 1] | (points % self.n_times == 0)
        runs = np.cumsum(opens, dtype=np.int32)
        run_at = np.zeros(maps.size, np.int32)
        run_at[points] = runs
        starts = points[opens]
        steps = self.neighbours[starts // self.n_times % len(self.neighbours)]
        met = np.where(steps != 0, run_at[starts[:, None] + steps], 0)
        linked = met > 0
        offsets = np.r_[0, np.cumsum(linked.sum(axis=1))]
        graph = sparse.csr_array((np.ones(offsets[-1]), met[linked] - 1, offsets), shape=(len(starts),) * 2)
        clusters = connected_components(graph, directed=False)[1][runs - 1]
        return points, clusters, np.bincount(clusters, weights=maps.ravel()[points])

    def largest(self, maps: np.ndarray) -> np.ndarray:
        """The mass of each map's heaviest cluster, or 0."""
        result = np.zeros(len(maps))
        step = max(1, 500_000 // maps.shape[1])  # keeps the lookups in cache
        for start in range(0, len(maps), step):
            points, clusters, masses = self.find(maps[start : start + step])
            np.maximum.at(result, start + points // maps.shape[1], masses[clusters])
        return result

    def label(self, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's cluster (1 is the heaviest, 0 none), and the masses in that order.

        ``sides`` holds one flat map and, for a two-sided test, its negative.
        """
        points, clusters, masses = self.find(sides)
        order = np.argsort(-masses, kind="stable")
        labels = np.zeros(sides.shape[1], np.int64)
        labels[points % len(labels)] = np.argsort(order)[clusters] + 1
        return labels, masses[order]
