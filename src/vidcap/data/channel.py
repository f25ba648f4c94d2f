"""Objects between two processes. Arrays are read straight into their final memory, in one call without the GIL.

multiprocessing's pipes copy them three times, in pieces, which is too slow to feed a GPU with frames.
"""

import pickle
import selectors
import socket
import struct
from typing import Any

import numpy as np

_SIZE = struct.Struct("Q")


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        end.settimeout(None)
        self.close = end.close

    def send(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        body = pickle.dumps(value, 5, buffer_callback=buffers.append)
        head = pickle.dumps((body, [buffer.raw().nbytes for buffer in buffers]))
        self._socket.sendall(_SIZE.pack(len(head)) + head)
        for buffer in buffers:
            self._socket.sendall(buffer.raw())

    def receive(self) -> Any:
        """Raises EOFError once the other end is closed."""
        body, sizes = pickle.loads(self._read(*_SIZE.unpack(self._read(_SIZE.size))))
        return pickle.loads(body, buffers=[self._read(size) for size in sizes])

    def ready(self, seconds: float) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return bool(selector.select(seconds))

    def _read(self, size: int) -> memoryview:
        rest = whole = np.empty(size, np.uint8).data
        while rest:
            if not (count := self._socket.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise EOFError
            rest = rest[count:]
        return whole
