"""Where rows lie in scaled space and time, and which are near each other."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import qmc

from bayesaq.algebra.keyed import normals
from bayesaq.metrics import FLAT, Metric

#: A step in time counts as so many times the spacing of the places.
_STEP = 1.5
#: The spacing at a place is half the distance to the site of this rank.
_RANK = 6
#: A network has at least so many rows for each place.
_REPEATS = 8
#: Each row of a block names so many rows that are near it.
_NAMED = 16
#: A patch's box is searched from so many points.
_PROBES = 20
#: On a globe, so many of the loneliest rows reach boxes up to so many of their spacings away.
_LONELY, _REACH = 8192, 32
#: Neighbours are sought for so many blocks at a time.
_STRIDE = 256
#: A search is long if it finds so many coordinates.
_THREADED = 30_000


def _untied(points: np.ndarray) -> np.ndarray:
    """``(dimensions, points)``. The other coordinates break ties, so that a leaf stays compact."""
    slight = 1e-7 * np.pi ** -np.arange(points.shape[1], dtype=float)
    return np.ascontiguousarray(points.T + (points * slight).sum(axis=1))


class Tree(NamedTuple):
    """A k-d tree (Bentley 1975, *Comm. ACM* 18, 509-517), all of whose leaves but one are full.

    The nodes are numbered from the root, and a child that is a leaf has ``~leaf``.
    """

    leaves: np.ndarray  #: (leaves, size), padded with -1
    boxes: np.ndarray  #: (leaves, 2, dimensions): the corners of each leaf's share of the space
    axes: np.ndarray
    cuts: np.ndarray
    children: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, rows: np.ndarray, size: int) -> Self:
        """Halve some of the points along their widest axis, until the parts have this size."""
        leaves, boxes = [], []
        nodes: list[list[float]] = []
        coordinates, untied = points.T.copy(), _untied(points)
        # Each part waits with its box, and with the node and the entry that are to name it.
        waiting = [(rows, np.array([points[rows].min(axis=0), points[rows].max(axis=0)]), [0.0], 0)]
        while waiting:
            rows, box, parent, entry = waiting.pop()
            if len(rows) <= size:
                leaves.append(rows)
                boxes.append(box)
                parent[entry] = -len(leaves)
                continue
            own, half = coordinates.take(rows, axis=1), size * (-(-len(rows) // size) // 2)
            axis = int((own.max(axis=1) - own.min(axis=1)).argmax())
            own = untied[axis].take(rows)
            order = np.argpartition(own, [half - 1, half])
            cut, low, high = (own[order[half - 1]] + own[order[half]]) / 2, box.copy(), box.copy()
            low[1, axis] = high[0, axis] = cut
            parent[entry] = len(nodes)
            nodes.append(node := [axis, cut, 0, 0])
            waiting += (rows[order[half:]], high, node, 3), (rows[order[:half]], low, node, 2)
        table = np.reshape(nodes, (len(nodes), 4))
        axes, children = table[:, 0].astype(int), table[:, 2:].astype(int)
        leaves[-1] = np.append(leaves[-1], np.full(size - len(leaves[-1]), -1))
        return cls(np.array(leaves), np.array(boxes), axes, table[:, 1], children)

    def locate(self, points: np.ndarray) -> np.ndarray:
        """The leaf whose share of the space holds each point."""
        found, untied = np.full(len(points), 0 if len(self.cuts) else -1), _untied(points)
        while len(inner := np.flatnonzero(found >= 0)):
            nodes = found[inner]
            above = untied[self.axes[nodes], inner] > self.cuts[nodes]
            found[inner] = self.children[nodes, above.astype(int)]
        return ~found


class Scaling:
    """Coordinates in which the usual gap between rows is about one, in space and in time.

    Parameters
    ----------
    places
        Those of the training rows, or None if they do not matter.
    times
        The same, for each time column that matters.
    metric
        That of the places.
    """

    def __init__(
        self, places: np.ndarray | None, times: Sequence[np.ndarray], metric: Metric = FLAT
    ) -> None:
        self.sites, self.spacing, self.steps, self.metric = None, 1.0, [], metric
        repeats, periods = np.inf, 1.0
        if places is not None:
            sites = np.unique(places)
            self.sites, repeats = KDTree(metric.coordinates(sites)), len(places) / len(sites)
            self.spacing = float(np.median(self.spacings(self.sites.data)))
        for values in times:
            distinct = np.unique(values)
            # Where places are seldom seen twice, times are pooled until a period has many places.
            count = min(len(distinct), max(3 * repeats, 2 * len(values) ** (1 / 3)))
            gap = np.median(np.diff(distinct)) if len(distinct) > 1 else 1.0
            self.steps.append(gap * len(distinct) / count / _STEP)
            periods = max(periods, count)
        self.is_network = bool(times) and repeats >= _REPEATS
        #: The places of one period are sparser than all the places.
        self.unit = self.spacing * max(periods / repeats, 1) ** 0.5

    def spacings(self, places: np.ndarray) -> np.ndarray:
        """How far apart the sites are around some coordinates, in km."""
        assert self.sites
        return self.sites.query(places, [min(_RANK, self.sites.n)])[0][:, 0] / 2 + 1e-6

    def __call__(self, places: np.ndarray, times: Sequence[np.ndarray]) -> np.ndarray:
        """``(rows, dimensions)``, with the place first."""
        where = self.metric.coordinates(places) / self.unit * (self.sites is not None)
        scaled = (values / step for values, step in zip(times, self.steps, strict=True))
        return np.column_stack([where, *scaled])

    def sparseness(self, points: np.ndarray) -> np.ndarray:
        """By what power of two the sites are further apart than usual, around some points."""
        if self.sites is None or not self.steps:
            return np.zeros(len(points), int)
        ratios = self.spacings(points[:, : self.metric.dimensions] * self.unit) / self.spacing
        return np.clip(np.round(np.log2(ratios)), -3, 6).astype(int)


class Geometry(NamedTuple):
    """The training rows' coordinates.

    Attributes
    ----------
    views
        Other coordinates, in which rows that are far apart may be near. A field that does not
        change, beside one that does, sees only the places.
    in_levels
        Whether the rows are to be ordered in levels, for the sake of long ranges.
    workers
        How many threads a long search may take.
    """

    scaling: Scaling
    points: np.ndarray
    views: list[np.ndarray]
    in_levels: bool
    workers: int = 1


class _Nearest:
    """Nearest neighbours among some rows. Where sites are sparse, a time step counts for more."""

    def __init__(self, geometry: Geometry, rows: np.ndarray) -> None:
        self.geometry, self.rows = geometry, np.append(rows, -1)
        self._trees: dict[int, KDTree] = {}

    @staticmethod
    def _build(points: np.ndarray) -> KDTree:
        return KDTree(points, balanced_tree=False)

    def _query(self, tree: KDTree, points: np.ndarray, count: int) -> np.ndarray:
        workers = self.geometry.workers if points.size * count > _THREADED else 1
        return tree.query(points, count, workers=workers)[1]

    def _stretched(self, points: np.ndarray, level: int) -> np.ndarray:
        where, when = np.hsplit(points, [self.geometry.scaling.metric.dimensions])
        return np.hstack([where, when * 2.0**level])

    def _tree(self, level: int) -> KDTree:
        if level not in self._trees:
            points = self.geometry.points[self.rows[:-1]]
            self._trees[level] = self._build(self._stretched(points, level))
        return self._trees[level]

    @cached_property
    def _view_trees(self) -> list[KDTree]:
        return [self._build(view[self.rows[:-1]]) for view in self.geometry.views]

    def near(self, probes: np.ndarray, count: int) -> np.ndarray:
        """From ``(groups, probes, dimensions)`` to each group's rows, rank by rank."""
        points = probes.reshape(-1, probes.shape[-1])
        levels, found = (
            self.geometry.scaling.sparseness(points),
            np.empty((len(points), count), int),
        )
        for level in np.unique(levels):
            some = levels == level
            found[some] = self._query(
                self._tree(level), self._stretched(points[some], level), count
            )
        return self.rows[found].reshape(*probes.shape[:2], count)

    def near_rows(self, own: np.ndarray, count: int) -> np.ndarray:
        """The same for groups of rows. Those that are near in each other view come in between."""
        found = [self.near(self.geometry.points[own], count)]
        for tree, view in zip(self._view_trees, self.geometry.views, strict=True):
            found.append(self.rows[self._query(tree, view[own], count)])
        return np.concatenate(found, axis=1)


def _by_rank(*lists: np.ndarray) -> np.ndarray:
    """From ``(groups, probes, ranks)`` to ``(groups, candidates)``: list by list, nearest first."""
    return np.hstack([each.mT.reshape(len(each), -1) for each in lists])


def _first_distinct(candidates: np.ndarray, count: int) -> np.ndarray:
    """The first so many distinct candidates of each group that are not -1, padded with that."""
    width = candidates.shape[1]
    values, positions = np.divmod(np.sort(candidates * width + np.arange(width), axis=1), width)
    new = (np.diff(values, axis=1, prepend=-1) > 0) & (values >= 0)
    chosen = np.sort(np.where(new, positions, width), axis=1)[:, :count]
    found = np.take_along_axis(np.pad(candidates, ((0, 0), (0, 1)), constant_values=-1), chosen, 1)
    return np.pad(found, ((0, 0), (0, count - found.shape[1])), constant_values=-1)


def _filled(blocks: np.ndarray) -> np.ndarray:
    """With a block's first row in place of its padding."""
    return np.where(blocks < 0, blocks[:, :1], blocks)


def shuffled(count: int) -> np.ndarray:
    """A random order that no release of a library can change."""
    return np.argsort(normals(np.arange(count, dtype=np.uint64)), kind="stable")


def ordered_blocks(geometry: Geometry, size: int) -> np.ndarray:
    """The rows in blocks of this size, ``(blocks, size)``, in the order of conditioning.

    In the order of the tree, most of a network's blocks follow their own past. In levels, the rows
    are taken at random, in sets that grow fourfold, so that the first blocks carry the long ranges
    (Guinness 2018, *Technometrics* 60, 415-429).
    """
    points, count = geometry.points, len(geometry.points)
    ends = size * 4 ** np.arange(12 if geometry.in_levels else 0)
    levels = np.split(shuffled(count), ends[2 * ends < count])
    return np.vstack([Tree.of(points, level, size).leaves for level in levels])


def earlier_neighbours(
    geometry: Geometry, blocks: np.ndarray, count: int, wanted: np.ndarray | None = None
) -> np.ndarray:
    """For each block, so many of the nearest rows of earlier blocks, padded with -1.

    ``wanted`` are the sorted positions of the blocks to do this for, if not all.
    """
    size, found, start = blocks.shape[1], np.full((len(blocks), count), -1), 1
    wanted = np.arange(len(blocks)) if wanted is None else wanted
    numbers = np.empty(len(geometry.points) + 1, int)
    numbers[blocks] = np.arange(len(blocks))[:, None]
    while start < len(blocks) and count:
        stop = min(max(2 * start, 8), len(blocks))
        search = _Nearest(geometry, blocks[:stop][blocks[:stop] >= 0])
        waiting = wanted[(start <= wanted) & (wanted < stop)]
        for first in range(0, len(waiting), _STRIDE):
            some = waiting[first : first + _STRIDE]
            own = _filled(blocks[some])
            centres = geometry.points[own].mean(axis=1, keepdims=True)
            named = _NAMED + count // 8
            near = _by_rank(search.near_rows(own, named), search.near(centres, 2 * count + size))
            found[some] = _first_distinct(np.where(numbers[near] < some[:, None], near, -1), count)
        start = stop
    return found[wanted]


def other_neighbours(
    geometry: Geometry, blocks: np.ndarray, labels: np.ndarray, count: int
) -> np.ndarray:
    """For each block, whose rows share a label, so many of the nearest rows with another."""
    search, found = _Nearest(geometry, np.arange(len(labels))), []
    for own in np.split(_filled(blocks), range(_STRIDE, len(blocks), _STRIDE)):
        near = _by_rank(search.near_rows(own, count + _NAMED))
        found.append(_first_distinct(np.where(labels[near] != labels[own[:, :1]], near, -1), count))
    return np.vstack(found)


class Patches:
    """Fixed boxes that share the space out, each with the rows that predict anything inside it.

    A prediction therefore does not depend on which others are asked for.
    """

    def __init__(self, geometry: Geometry, rows: np.ndarray, size: int) -> None:
        self.geometry, self._search = geometry, _Nearest(geometry, rows)
        self.tree, self.size = Tree.of(geometry.points, rows, size), size
        self._found: dict[tuple[int, int], np.ndarray] = {}

    def _outside(self, leaves: np.ndarray, candidates: np.ndarray, count: int) -> np.ndarray:
        own = self.tree.leaves[leaves]
        listed = _first_distinct(np.hstack([_filled(own), candidates]), own.shape[1] + count)
        firsts = (own >= 0).sum(axis=1, keepdims=True)
        return np.take_along_axis(listed, firsts + np.arange(count), axis=1)

    def _in_strides(self, leaves: np.ndarray) -> list[np.ndarray]:
        return np.split(leaves, range(_STRIDE, len(leaves), _STRIDE))

    def around_rows(self, count: int) -> np.ndarray:
        """For every leaf, so many other rows that are nearest to its own."""
        found = []
        for leaves in self._in_strides(np.arange(len(self.tree.leaves))):
            own = _filled(self.tree.leaves[leaves])
            near = _by_rank(self._search.near_rows(own, _NAMED + count // 8))
            found.append(self._outside(leaves, near, count))
        return np.vstack(found)

    @cached_property
    def _lonely(self) -> tuple[np.ndarray, np.ndarray]:
        """In a survey of the globe, the rows where sites are sparsest, and the spacings there."""
        scaling, rows = self.geometry.scaling, self._search.rows[:-1]
        if scaling.metric.has_north or scaling.steps:
            return rows[:0], np.zeros(0)
        spacings = scaling.spacings(self.geometry.points[rows] * scaling.unit) / scaling.unit
        chosen = np.argsort(-spacings.round(6), kind="stable")[:_LONELY]
        return rows[chosen], spacings[chosen]

    def _reaching(self, low: np.ndarray, high: np.ndarray, count: int) -> np.ndarray:
        """For some boxes, the lonely rows that are fewest of their own spacings away, or -1.

        A box that holds an ocean borders on many lands, and a few probes would miss most of them.
        """
        rows, spacings = self._lonely
        if len(rows) == _LONELY:  # The other rows need room too.
            count //= 2
        points = self.geometry.points[rows]
        gaps = np.linalg.norm(points - points.clip(low, high), axis=-1) / spacings
        order = np.argsort(gaps, axis=1, kind="stable")[:, :count]
        return np.where(np.take_along_axis(gaps, order, 1) < _REACH, rows[order], -1)[:, None]

    def predictors(self, wanted: np.ndarray, count: int) -> np.ndarray:
        """For some leaves, their own rows and then so many that are nearest to their boxes."""
        spots = qmc.Halton(self.geometry.points.shape[1], scramble=False).random(_PROBES + 1)[1:]
        new = np.array([leaf for leaf in wanted if (leaf, count) not in self._found], int)
        for leaves in self._in_strides(new) if len(new) else ():
            low, high = self.tree.boxes[leaves, :1], self.tree.boxes[leaves, 1:]
            own = self.tree.leaves[leaves]
            in_box = self._search.near(low + (high - low) * spots, count // 3 + _NAMED)
            near = _by_rank(
                self._reaching(low, high, count),
                in_box[:, :, :_NAMED],
                self._search.near_rows(_filled(own), _NAMED // 2),
                in_box[:, :, _NAMED:],
                self._search.near((low + high) / 2, count + self.size),
            )
            found = np.hstack([own, self._outside(leaves, near, count)], dtype=np.int32)
            self._found.update(
                ((leaf, count), each) for leaf, each in zip(leaves, found, strict=True)
            )
        return np.array([self._found[leaf, count] for leaf in wanted])
