"""Packing the centres into the table that the tile reads."""

import math

from .contest import UP
from .jit import Kernel
from .machine import call, start_of
from .records import HEADER, SQUARE, Frame, Quantizer, place_row
from .simd import load, store
from .source import as_row, squared_distance, squared_length
from .structs import Doubles2, Floats, Struct
from .tile import Table

CENTERS_PER_TASK = 32


class Packing(Struct):
    frame: Frame
    centers: Doubles2
    previous: Doubles2  # what the table holds now; may be empty
    table: Table
    drift: Floats  # out, by label: at least the distance from the previous centre, in the frame
    quantize: int


@Kernel
def pack(job: Packing, quantizer: Quantizer, task: int) -> None:
    table, values, first = job.table, quantizer.flat, task * CENTERS_PER_TASK
    for position in range(first, min(first + CENTERS_PER_TASK, len(job.centers))):
        label, record = table.ids[position], table.records.words[position]
        center = as_row(job.centers[label])
        if len(job.previous):
            moved = squared_distance(center, as_row(job.previous[label]))
            job.drift[label] = math.sqrt(moved) * job.frame.scale * UP
        place_row(job.frame, center, values)
        if table.quantized:
            quantizer.first[0] = position
            call(job.quantize, quantizer, table.records, 1)
        else:
            record[SQUARE] = squared_length((start_of(values), center[1], 1))
            for j in range(0, center[1], 4):
                store(record, HEADER + j, load(values, j, 4) * -2)
        record[SQUARE] *= 1 - table.rounding
