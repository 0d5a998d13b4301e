"""What the labelling kernels share: the job, and a worker's batch of rows.

Each row of the batch has a slot. Its *holder* is the centre with the lowest upper bound so far.
Every other centre whose lower bound does not exceed that is listed as a *rival*. `contest` finds
both with the tile, and `verify` decides between them.
"""

from .accumulate import Clerk
from .blocks import Table
from .records import Frame, Records, Stage
from .source import Source
from .structs import Doubles, Doubles2, Floats, Floats2, Ints, Longs, Struct
from .target import LANES
from .tile import Sheet

ROUND_KEYS, ROUND_ROWS = 8192, 128  # scored at a time; the keys should stay in the cache
SETTLED_RIVALS = 256  # at a time, while their rows are in the cache
MAX_RIVALS = SETTLED_RIVALS + ROUND_KEYS + ROUND_ROWS + LANES

# Batch.state. What to scan: the row that the batch counts from, the table's positions FIRST to
# STOP, their group, whether the rows have no holder yet, and whether their
# records are out of the cache. Then the rivals listed so far, and the task's totals of tile
# distances, verified distances, blocks with a wild row, and screened and relabelled rows.
BASE, FIRST, STOP, GROUP, FRESH, COLD = range(6)
RIVALS, SCORED, VERIFIED, WILD_BLOCKS, SCREENED, RELABELLED = range(6, 12)
SCREEN_FROM = 12  # the first row for `screen`


class Labelling(Struct):
    source: Source
    frame: Frame
    centers: Doubles2
    floats: Floats2  # the same, padded with zeros; empty unless `verify` may use rough distances
    labels: Ints
    table: Table
    copy: Records  # of all rows, if `has_copy`; else each batch has its own, by slot
    has_copy: bool
    group_of: Ints  # by label
    lower: Floats2  # [group, row] below the distance to the group's other centres; may be empty
    lists_only: bool  # no centre becomes a holder, so `upper` stays as it was given
    scan: int  # the addresses of kernels
    settle: int


class Batch(Clerk):
    """A worker's scratch. Its bounds are on squared distances in the frame."""

    rows: Ints  # by slot: the row, counted from BASE
    groups: Ints  # the group of its label so far, or its span of rings
    beyond: Floats  # these two are for `rings`
    order: Ints
    holders: Ints
    upper: Floats
    holder_keys: Ints
    listed: Ints  # the slots to scan, with room for padding
    listed_rows: Ints
    floors: Ints  # by row of a round: the smallest key of a rival
    marks: Longs  # a bit for each of some adjacent keys that may be a rival's; `queue` says where
    picks: Longs  # the addresses of some centres' terms
    rivals: Ints
    rival_slots: Ints
    rival_keys: Ints
    queue: Ints  # as long as `rivals`
    pair_rows: Ints  # likewise: the rows and centres to be measured
    pair_centers: Ints
    distances: Doubles  # by pair, with its bounds
    pair_keys: Ints
    pair_uppers: Floats
    last_rival: Ints  # by slot: a place in `queue`
    least: Doubles  # by slot
    state: Longs
    sheet: Sheet
    records: Records
    stage: Stage
    decoded: Doubles2  # the staged rows, if they cannot be read in place
