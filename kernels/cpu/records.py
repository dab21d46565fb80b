"""What the driver and the kernels are told. A record's fields are int64, float64 or tuples of them.

A kernel is `kernel(source, target, task)`. It reads one image from a span and writes one to
another. Both are dense planes, (C, H, W), unless the kernel says otherwise. Scratch has `SLACK`
bytes to spare after an image.
"""

from __future__ import annotations

import math
import struct
import typing
from typing import Any, NamedTuple

from numba import types

SLACK = 64
LEAST_WORK = 8192  # bytes that every kernel has to work in
SCRATCH, OUTPUT, IN_PLACE = range(3)  # where a stage writes


class Image(NamedTuple):
    address: int
    extent: int  # bytes from there to its last value's end
    height: int
    width: int
    stride_c: int  # in values
    stride_y: int
    stride_x: int


class Settings(NamedTuple):
    """What a step tells its kernels, which is the same for every image."""

    fill: int = 0  # the address of each channel's bits, as int64
    padding: int = 0
    filter: int = 0
    like_torch: int = 0  # these two are a `Resample`'s
    antialias: int = 1
    factors: tuple[float, float] = (1.0, 0.0)  # of a conversion, before the scale
    statistics: int = 0  # the address of each channel's scale and shift, as float32
    centre: tuple[float, float] = (math.nan, math.nan)  # of a warp, unless it is the image's
    radii: tuple[int, int] = (0, 0)
    noise: tuple[float, float] = (0.0, 1.0)  # its mean and standard deviation
    clips: int = 0
    erasing: int = 0
    table: int = 0  # the address of `noise.table` or `jpeg.steps`
    formula: int = 0  # the address of a `positions_kernel` or a `weights_kernel`


class Stage(NamedTuple):
    """At most one kernel call for each image."""

    kernel: int  # the address of the one that always runs, or 0
    by_op: int  # otherwise where its kernels start in the table, by op code. 0 there is a skip
    slot: int  # whose op and values it gets, or -1
    more_op: int  # if the next slot holds this op, it gets those values too
    if_any: int  # if not 0, it runs only where one of so many slots changes the image
    writes: int
    out_height: int  # 0 to keep each image's own size
    out_width: int
    sized: int  # otherwise, if not 0, which of the job's sizes it gives
    cropped: int  # the next stage is a crop, so it need make only what that keeps
    channels_last: int
    settings: Settings


class Task(NamedTuple):
    channels: int
    height: int
    width: int
    stride_c: int
    stride_y: int
    stride_x: int
    out_height: int
    out_width: int
    window: tuple[int, int, int, int]  # the target's top and left, in a result of this size
    partner: Image
    channels_last: int  # of the target
    op: int
    values: tuple[float, float, float, float]  # finite, and otherwise not to be trusted
    more: tuple[float, float, float, float]
    plan: int  # the address of its slot's float32, as they were given
    settings: Settings
    work: int  # the address of memory that the kernel may use as it likes
    work_bytes: int


class Job(NamedTuple):
    """A batch. Addresses are those of arrays, and sizes are in bytes."""

    counter: int  # of the images that threads have taken
    batch: int
    channels: int
    images: int  # an `Image` for each of a list, or the first of a data set
    rows: int  # of that data set; 0 for a list
    row_bytes: int
    chosen: int  # int64 rows of it, or 0 for each in turn
    partners: int  # as `images`
    partner_row_bytes: int
    partner_back: int  # from an image's number to its partner's
    sizes: int  # a list's, by stage, image and axis
    sizes_length: int
    ops: int
    values: int
    slots: int
    stages: int
    stage_count: int
    kernels: int
    kernel_count: int
    out: int
    out_bytes: int  # of one image
    out_starts: int  # for a list, where each image starts, and where the last ends
    scratch: int  # for each thread: two images, then work
    image_bytes: int
    work_bytes: int


class Draw(NamedTuple):
    """What `draw.py` is told. Addresses are 0 where there is no such array."""

    table: int
    table_length: int
    live: int
    live_length: int
    sizes: int
    sizes_length: int
    ops: int
    values: int
    batch: int
    slots: int
    seed: int
    call: int
    first_image: int
    first_slot: int


class Mapping(NamedTuple):
    """What `points.py` makes a table of maps from."""

    moves: int
    move_count: int
    sizes: int
    sizes_length: int
    ops: int
    values: int
    batch: int
    slots: int
    out: int


class Moving(NamedTuple):
    """Boxes or keypoints that `points.py` takes through a table."""

    maps: int
    rows_of_maps: int
    move_count: int  # the maps in each row
    given: int
    out: int
    groups: int
    each: int  # the objects in a group
    numbers: int  # of an object: 2, 4 or 8
    rows: int
    order: int
    twins: int  # the length of the order
    clips: int
    least_share: float


def numba_type(kind: Any) -> types.Type:
    if kind in (int, float):
        return types.int64 if kind is int else types.float64
    if parts := typing.get_args(kind):
        return types.UniTuple(numba_type(parts[0]), len(parts))
    fields = [numba_type(own) for own in typing.get_type_hints(kind).values()]
    return types.BaseTuple.from_types(fields, kind)


def _layout(kind: Any) -> str:
    if kind in (int, float):
        return "q" if kind is int else "d"
    return "".join(map(_layout, typing.get_args(kind) or typing.get_type_hints(kind).values()))


IMAGE, STAGE, TASK, JOB, DRAW = map(numba_type, (Image, Stage, Task, Job, Draw))
MAPPING, MOVING = map(numba_type, (Mapping, Moving))
# Each takes a record's numbers, and gives the bytes that a kernel reads it from.
pack_image, pack_stage, pack_job, pack_draw = (
    struct.Struct(_layout(kind)).pack for kind in (Image, Stage, Job, Draw)
)
pack_mapping, pack_moving = (struct.Struct(_layout(kind)).pack for kind in (Mapping, Moving))
