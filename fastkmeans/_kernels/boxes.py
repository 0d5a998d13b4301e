"""Assignment for up to 4 columns: k-d trees hand each box of rows the centres that can reach it.

The rows are cut into a forest of trees, each of adjacent rows. A box is split when a walk first
finds that too many centres reach it. A box that a single centre reaches is not opened.
"""

import numpy as np
from numba import int64

from .batch import Labelling
from .jit import Kernel, pasted
from .machine import tail
from .points import Centers, enclose, label_points, narrow, read_points
from .simd import bits, iota, largest, load, lowest_bit, store
from .source import Reader
from .structs import Doubles, Doubles2, Doubles3, Ints, Ints2, Ints3, Longs, Struct
from .target import PANEL

MAX_DEPTH = 48
_LEAF_ROWS, _LEAF_WORK = 80, 320  # no smaller box is split; the work is in distances
# A node's rows, its first child (the second follows it; 0 for a leaf), and the label that all of
# its rows are known to have (-1 if none).
START, END, CHILD, OWNER = range(4)


class Trees(Struct):
    """All by tree."""

    points: Doubles2  # in box order, with a spare panel
    order: Ints2  # each point's row, counted from the tree's first
    nodes: Ints3
    boxes: Doubles3  # by node: the low and the high corner
    sizes: Longs  # the nodes in use


class Forest(Labelling):
    start: int
    stop: int
    tree_rows: int
    task_rows: int  # equal to `tree_rows` if the trees are kept
    leaf_centers: int  # a box that no more centres reach is not split
    kept: bool  # use `trees`; else each worker has one of its own
    trees: Trees
    listed: Centers
    suspect: Longs  # out: set if a value may be NaN, infinite or too large


class Walker(Struct):
    reader: Reader
    trees: Trees
    reach: Ints2  # [depth]: the centres that can reach the parent of the node at that depth
    stack: Ints2  # node, its depth, and the number of centres that reach its parent


@pasted
def _partition(points: Doubles, order: Ints, start: int, end: int, box: Doubles) -> int:
    """Cut the widest side near the mean, judged on a few rows. Equal rows give `start`."""
    sides = load(box, 4, 4) - load(box, 0, 4)
    if not largest(sides) > 0:
        return start
    axis, cut, step = lowest_bit(bits(sides == largest(sides))), 0.0, (end - start) // 16
    for i in range(16):
        cut += points[4 * (start + i * step) + axis] / 16
    # If most rows lie on an edge, as zeros do, this parts them from the others.
    cut, middle = min(max(cut, np.nextafter(box[axis], np.inf)), box[4 + axis]), start
    for i in range(start, end):  # swapping every row is quicker than a branch
        point, row, below = load(points, 4 * i, 4), order[i], points[4 * i + axis] < cut
        store(points, 4 * i, load(points, 4 * middle, 4))
        order[i] = order[middle]
        store(points, 4 * middle, point)
        order[middle] = row
        middle += below
    return middle


@pasted
def _add_node(trees: Trees, tree: int, start: int, end: int) -> None:
    node = trees.nodes[tree, trees.sizes[tree]]
    node[START], node[END], node[CHILD], node[OWNER] = start, end, 0, -1
    enclose(trees.points[tree], start, end, trees.boxes[tree, trees.sizes[tree]])
    trees.sizes[tree] += 1


@pasted
def _descend(job: Forest, walker: Walker, trees: Trees, tree: int, labels: Ints) -> None:
    points, order, nodes = trees.points[tree], trees.order[tree], trees.nodes[tree]
    stack, centers, d = walker.stack, job.listed, job.source.n_features
    stack[0, 0], stack[0, 1], stack[0, 2], height = 0, 0, len(job.centers), 1
    while height:
        height -= 1
        node, box = nodes[stack[height, 0]], trees.boxes[tree, stack[height, 0]]
        start, end, depth = int64(node[START]), int64(node[END]), stack[height, 1]
        reach = walker.reach[depth + 1]
        count = narrow(centers, d, box, walker.reach[depth], int64(stack[height, 2]), reach)
        room = depth < MAX_DEPTH and trees.sizes[tree] + 2 <= len(nodes)
        pays = end - start > _LEAF_ROWS and (end - start) * (count - job.leaf_centers) > _LEAF_WORK
        if not node[CHILD] and pays and room:
            middle = _partition(points, order, start, end, box)
            if start < middle < end:
                node[CHILD] = trees.sizes[tree]
                _add_node(trees, tree, start, middle)
                _add_node(trees, tree, middle, end)
        owner = reach[0] if count == 1 else -1
        if count == 1 and node[OWNER] != owner:
            for i in range(start, end):
                labels[order[i]] = owner
        elif count > 1 and node[CHILD]:
            for child in range(node[CHILD] + 1, node[CHILD] - 1, -1):
                if node[OWNER] >= 0:
                    nodes[child, OWNER] = node[OWNER]
                stack[height, 0], stack[height, 1], stack[height, 2] = child, depth + 1, count
                height += 1
        elif count > 1:
            own, rows = tail(points, 4 * start), tail(order, start)
            label_points(own, rows, end - start, centers.points, d, reach, count, labels)
        node[OWNER] = owner


@Kernel
def walk(job: Forest, walker: Walker, task: int) -> None:
    """Give each row the label of its nearest centre, the lowest on a tie."""
    trees, tree = (job.trees, task) if job.kept else (walker.trees, int64(0))
    stop = min(job.start + (task + 1) * job.task_rows, job.stop)
    for base in range(job.start + task * job.task_rows, stop, job.tree_rows):
        size, order = min(job.tree_rows, stop - base), trees.order[tree]
        if not (job.kept and trees.sizes[tree]):
            if not read_points(job.source, walker.reader, base, size, trees.points[tree]):
                job.suspect[0] = 1
            for at in range(0, size, PANEL):
                store(order, at, iota(PANEL) + at)
            trees.sizes[tree] = 0
            _add_node(trees, tree, 0, size)
        _descend(job, walker, trees, tree, tail(job.labels, base))
