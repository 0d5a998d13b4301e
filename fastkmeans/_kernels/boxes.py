"""Assignment for up to 4 columns: k-d trees hand each box of rows the centres that can reach it.

The rows are cut into a forest of trees, each built and walked by one task. A box that a single
centre reaches is not opened, and a box of equal rows is never split.
"""

import numpy as np
from numba import int64

from .batch import BASE, FIRST, FRESH, RECORD, STOP, Batch, Labelling
from .blocks import N_TERMS, SQUARE
from .jit import Kernel, inline, pasted
from .keys import NEVER, UNDERFLOW
from .machine import call, load_row, tail
from .records import WILD, place
from .simd import (
    Vector,
    bits,
    iota,
    lane,
    largest,
    load,
    lowest_bit,
    magnitude,
    maximum,
    minimum,
    part,
    splat,
    store,
    total,
)
from .source import Reader, read_row
from .structs import Floats, Floats3, Ints, Ints2, Ints3
from .target import LANES

MAX_FEATURES = 4
MAX_DEPTH = 48
BATCH_ROWS = 512
# A node's rows, its first child (the second follows it; 0 for a leaf), and the label that all of
# its rows are known to have (-1 if none).
START, END, CHILD, OWNER = range(4)


class Forest(Labelling):
    """The copy holds the rows tree by tree, in box order."""

    n_rows: int
    tree_rows: int
    leaf_rows: int
    slopes: Floats  # four by label: -2 c in the frame
    order: Ints  # each record's row, counted from its tree's first
    nodes: Ints3  # [tree, node]
    corners: Floats3  # [tree, node]: the box's low and high corner


class Walker(Batch):
    reach: Ints2  # [depth]: the centres that can reach the node being visited at that depth
    stack: Ints2  # node, its depth, and the number of centres that reach its parent


@inline
def _corners_of(points: Floats, start: int, end: int, step: int) -> tuple[Vector, Vector]:
    low = high = load(points, 4 * start, 4)
    for i in range(start, end, step):
        point = load(points, 4 * i, 4)
        low, high = minimum(low, point), maximum(high, point)
    return low, high


@pasted
def _partition(points: Floats, order: Ints, start: int, end: int) -> int:
    """Cut the widest side near the mean, judged on a few rows. Equal rows give `start`."""
    step = (end - start) // 12
    low, high = _corners_of(points, start, end, step)
    if largest(high - low) == 0:
        low, high = _corners_of(points, start, end, int64(1))
        if largest(high - low) == 0:
            return start
    axis, mean = lowest_bit(bits(high - low == largest(high - low))), 0.0
    for i in range(12):
        mean += points[4 * (start + i * step) + axis]
    cut = np.float32(mean / 12)
    if not cut > lane(low, axis):
        cut = lane(high, axis)
    middle = start
    for i in range(start, end):  # swapping every row is quicker than a branch
        point, row, below = load(points, 4 * i, 4), order[i], points[4 * i + axis] < cut
        store(points, 4 * i, load(points, 4 * middle, 4))
        order[i] = order[middle]
        store(points, 4 * middle, point)
        order[middle] = row
        middle += below
    return middle


@Kernel
def plant(job: Forest, reader: Reader, tree: int) -> None:
    """Build one tree, depth first, so that its rows stay in the cache."""
    base, nodes, corners = tree * job.tree_rows, job.nodes[tree], job.corners[tree]
    points, order = tail(job.copy.flat, 4 * base), tail(job.order, base)
    size = min(job.tree_rows, job.n_rows - base)
    for i in range(size):
        row = part(load_row(read_row(job.source, reader.values, base + i), 0), 0, 4)
        store(points, 4 * i, place(job.frame, row, load(job.frame.origin, 0, 4)))
        order[i] = i
    nodes[0, START], nodes[0, END], nodes[0, CHILD], nodes[0, OWNER] = 0, size, 0, -1
    node, count = 0, 1
    while node >= 0:  # until a node is built, CHILD is its depth and OWNER the next to build
        start, end = int64(nodes[node, START]), int64(nodes[node, END])
        depth, following, middle = nodes[node, CHILD], nodes[node, OWNER], start
        if end - start > job.leaf_rows and depth < MAX_DEPTH and count + 2 <= len(nodes):
            middle = _partition(points, order, start, end)
        if start < middle < end:
            nodes[count, START], nodes[count, END], nodes[count, OWNER] = start, middle, count + 1
            nodes[count + 1, START], nodes[count + 1, END] = middle, end
            nodes[count, CHILD] = nodes[count + 1, CHILD] = depth + 1
            nodes[count + 1, OWNER], nodes[node, CHILD], nodes[node, OWNER] = following, count, -1
            node, count = count, count + 2
        else:
            low, high = _corners_of(points, start, end, int64(1))
            store(corners[node], 0, low)
            store(corners[node], 4, high)
            nodes[node, CHILD], nodes[node, OWNER], node = 0, -1, int64(following)
    for node in range(count - 1, -1, -1):
        child = nodes[node, CHILD]
        if child:
            left, right = corners[child], corners[child + 1]
            store(corners[node], 0, minimum(load(left, 0, 4), load(right, 0, 4)))
            store(corners[node], 4, maximum(load(left, 4, 4), load(right, 4, 4)))


@inline
def _narrow(job: Forest, box: Floats, given: Ints, count: int, kept: Ints) -> int:
    """Keep the centres that the one nearest to the box's middle does not beat all over the box.

    |x - c|^2 - |x - n|^2 is linear in x, so its least value is at a corner. The margin is the
    tile's error bound for both distances.
    """
    slopes, terms, low, high = job.slopes, job.table.terms, load(box, 0, 4), load(box, 4, 4)
    middle, nearest, least = (low + high) * 0.5, given[0], np.float32(np.inf)
    for i in range(count):
        score = total(load(slopes, 4 * given[i], 4) * middle) + terms[4 * given[i] + SQUARE]
        nearest, least = (given[i], score) if score < least else (nearest, least)
    far = maximum(magnitude(low), magnitude(high))
    size, slope = total(far * far) + terms[4 * nearest + SQUARE], load(slopes, 4 * nearest, 4)
    margin = np.float32(job.table.rounding * 3 * size + UNDERFLOW if size < WILD else np.inf)
    limit, n_kept = terms[4 * nearest + SQUARE] + margin, 0
    for i in range(count):
        gain = load(slopes, 4 * given[i], 4) - slope
        kept[n_kept] = given[i]
        n_kept += total(minimum(gain * low, gain * high)) + terms[4 * given[i] + SQUARE] <= limit
    return n_kept


@pasted
def _scan_leaf(job: Forest, walker: Walker, node: Ints, centers: Ints, count: int) -> None:
    state, table, base = walker.state, walker.table, walker.state[BASE]
    store(table.blocks[(count - 1) // LANES, SQUARE], 0, splat(NEVER, np.float32, LANES))
    for i in range(count):
        label = table.ids[i] = centers[i]
        block = table.blocks[i // LANES]
        block[SQUARE, i % LANES] = job.table.terms[4 * label + SQUARE] - UNDERFLOW
        for j in range(4):
            block[N_TERMS + j, i % LANES] = job.slopes[4 * label + j]
    state[FIRST], state[STOP], state[FRESH] = 0, count, True
    labels, order = tail(job.labels, base), tail(job.order, base)
    for start in range(node[START], node[END], BATCH_ROWS):
        size = min(BATCH_ROWS, node[END] - start)
        for at in range(0, size, LANES):
            store(walker.rows, at, load(order, start + at, LANES))
            store(walker.listed, at, iota(LANES) + at)
        state[RECORD] = base + start
        call(job.scan, job, walker, size)
        call(job.settle, job, walker, 0)
        for slot in range(size):
            labels[walker.rows[slot]] = walker.holders[slot]


@Kernel
def walk(job: Forest, walker: Walker, tree: int) -> None:
    """Give each row of one tree the label of its nearest centre, the lowest on a tie."""
    base = walker.state[BASE] = tree * job.tree_rows
    nodes, stack, reach = job.nodes[tree], walker.stack, walker.reach
    labels, order = tail(job.labels, base), tail(job.order, base)
    stack[0, 0], stack[0, 1], stack[0, 2], height = 0, 0, len(job.centers), 1
    while height:
        height -= 1
        node, depth = nodes[stack[height, 0]], stack[height, 1]
        given, box = (
            reach[depth - 1] if depth else job.table.ids,
            job.corners[tree, stack[height, 0]],
        )
        count = _narrow(job, box, given, int64(stack[height, 2]), reach[depth])
        owner = reach[depth, 0] if count == 1 else -1
        if count == 1 and node[OWNER] != owner:
            for i in range(node[START], node[END]):
                labels[order[i]] = owner
        elif count > 1 and node[CHILD]:
            for child in range(node[CHILD] + 1, node[CHILD] - 1, -1):
                if node[OWNER] >= 0:
                    nodes[child, OWNER] = node[OWNER]
                stack[height, 0], stack[height, 1], stack[height, 2] = child, depth + 1, count
                height += 1
        elif count > 1:
            _scan_leaf(job, walker, node, reach[depth], count)
        node[OWNER] = owner
