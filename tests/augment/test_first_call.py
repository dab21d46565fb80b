"""What the first call on a GPU compiles, and how."""

import logging
import threading
import time

import torch

import uniaug_gpu as ua
from support.process import compiling

SMALL, LARGE = (torch.zeros(2, 3, side, side, dtype=torch.uint8) for side in (32, 224))


def binaries_for_constants():
    """The count of binaries after each set of constants. Triton specialises on 1 and 16."""
    from uniaug_gpu.benchmarks.static.offline import capture

    counts = []
    with capture(90) as launches:
        for n in (0, 1, 16, 201):
            finish = ua.Normalize((0.1, 0.2, n / 255), 0.2), ua.RandomErasing(value=n)
            padded = ua.RandomCrop(32, 4, fill=n), ua.RandAugment(fill=(n, 0, 0))
            warped = ua.RandomRotation(9, fill=n), ua.Pad(2, fill=n)
            noisy = ua.GaussianNoise(n / 255, 0.1 + n / 255), ua.ToTensor()
            for steps in (padded, warped, noisy):
                ua.Compose([*steps, *finish], backend="triton")(SMALL)
            counts.append(len({launch.kernel.hash for launch in launches}))
    return counts


def test_new_fills_and_statistics_compile_nothing():
    assert (
        compiling(binaries_for_constants) == [len(["draw", "ops", "matrix", "warp", "noise"])] * 4
    )


def first_calls():
    """For each call: the most compilations at once, those that the caller's thread did, and the
    notices."""
    import triton.compiler

    from uniaug_gpu.backends.on_triton import tape
    from uniaug_gpu.benchmarks.static.offline import capture
    from uniaug_gpu.kernels.common import rehearsing

    running, at_once, serial, notices, real = [], [0], [], [], triton.compiler.compile

    def slowly(source, **options):
        running.append(source)
        if threading.current_thread() is threading.main_thread():
            serial.append(source.name)
        time.sleep(0.5)
        at_once.append(len(running))
        running.remove(source)
        return real(source, **options)

    triton.compiler.compile, rehearsing.NOTICE_SECONDS, tape.on_gpu = slowly, 0.1, lambda _: True
    logging.getLogger("uniaug_gpu").addFilter(lambda record: notices.append(record.getMessage()))
    policy = ua.UniformAugment(backend="triton")
    views = ua.MultiView([ua.GaussianBlur(3)], backend="triton")
    outcomes = []
    with capture(90):
        for call in (lambda: policy(LARGE), lambda: policy(LARGE), lambda: views(SMALL)):
            call()
            outcomes.append([max(at_once), serial.copy(), notices.copy()])
            at_once[1:], serial[:], notices[:] = [], [], []
    return outcomes


def test_kernels_compile_side_by_side_and_say_so():
    first, second, untaped = compiling(first_calls)
    assert first[:2] == [len(["draw", "schedule", "first pass", "later passes"]), []]
    assert ["(draw, schedule, tiled)" in notice for notice in first[2]] == [True]
    assert second == [0, [], []]
    assert untaped[:2] == [len(["weights", "across", "down"]), []]
