"""Streams and events. All work is done at once, so they only check how they are called."""

import contextlib
import time

from support.stand_in.tensors import GPU, on_gpu, thread


class Stream:
    device = GPU

    def __init__(self, card):
        self._card, self.cuda_stream = card, id(self)

    def wait_stream(self, other):
        assert isinstance(other, Stream)

    def wait_event(self, event):
        assert event.query()

    def record_event(self, event=None):
        event = event or Event(self._card)
        event.record(self)
        return event

    def synchronize(self):
        self._card.wait("Stream.synchronize")

    def is_capturing(self):
        return thread.graph is not None


class Event:
    def __init__(self, card, enable_timing=False, blocking=False):
        self._card, self._is_timed, self._seconds = card, enable_timing, None

    def record(self, stream=None):
        assert stream is None or isinstance(stream, Stream)
        self._seconds = time.perf_counter()

    def query(self):
        assert self._seconds is not None, "CUDA takes an event that was never recorded as done"
        return True

    def wait(self, stream=None):
        assert stream is None or isinstance(stream, Stream)
        assert self.query()

    def synchronize(self):
        """torch's `set_sync_debug_mode` lets this wait pass, and a capture does not."""
        assert self.query()
        if thread.graph is not None:
            self._card.wait("Event.synchronize")

    def elapsed_time(self, end):
        assert self._is_timed
        assert end._is_timed
        return 1e3 * (end._seconds - self._seconds)


def record_stream(tensor, stream):
    assert on_gpu(tensor)
    assert isinstance(stream, Stream)


@contextlib.contextmanager
def on_stream(stream):
    assert stream is None or isinstance(stream, Stream)
    before, thread.stream = thread.stream, stream or thread.stream
    try:
        yield
    finally:
        thread.stream = before
