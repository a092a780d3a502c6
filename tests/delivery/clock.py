"""An event loop on a virtual clock: when nothing else can happen, time jumps to the next timer."""

import asyncio
import selectors


class _Selector(selectors.DefaultSelector):
    def __init__(self, threads_are_busy):
        super().__init__()
        self.now = 0.0
        self._threads_are_busy = threads_are_busy

    def select(self, timeout=None):
        if timeout == 0:
            return super().select(0)
        if self._threads_are_busy():
            return super().select(0.001)
        if not (events := super().select(0)):
            assert timeout is not None, "this wait would never end"
            self.now += timeout
        return events


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, threads_are_busy):
        self._virtual = _Selector(threads_are_busy)
        super().__init__(self._virtual)

    def time(self):
        return self._virtual.now
