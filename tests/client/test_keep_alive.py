import select
import socket
import threading

import numpy as np
import pytest

from looktwice.client import Client, ModelError, protocol
from looktwice.serve import server


def test_a_server_that_vanishes_in_silence_is_noticed_before_the_timeout(tiny_original, monkeypatch):
    monkeypatch.setattr(protocol, "PING_SECONDS", 1)
    monkeypatch.setattr(protocol, "PONG_SECONDS", 4)
    unplugged, ended = threading.Event(), threading.Event()

    def cable(listener, port):
        """Carries one connection until it is unplugged, and then leaves both ends open."""
        with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            while not unplugged.is_set():
                for end in select.select([near, far], [], [], 0.1)[0]:
                    if not unplugged.is_set():
                        (far if end is near else near).sendall(end.recv(2**16))
            ended.wait()

    frame = np.zeros((32, 32), np.uint8)
    with server.serve(tiny_original) as running, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=cable, args=(listener, int(running.url.rpartition(":")[2])), daemon=True).start()
        with Client(f"127.0.0.1:{listener.getsockname()[1]}", timeout=120, patience=0) as client:
            client.classify(frame)
            unplugged.set()
            with pytest.raises(ModelError, match="is down"):
                client.classify(frame)
        ended.set()
