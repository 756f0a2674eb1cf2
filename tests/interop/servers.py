"""The server under test, and a relay to put in front of it."""

import contextlib
import os
import random
import re
import socket
import struct
import threading
import urllib.request
from typing import NamedTuple

from clients import Cluster
from processes import PATIENCE, Process

STYLUS = os.environ["STYLUS_BIN"]
PRODUCE, FETCH, API_VERSIONS = 0, 1, 18

# Below the ports that the kernel hands out, so none is taken while its server restarts. Workers do not share any.
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 16
_ports = random.sample(range(12000 + _worker * 1000, 13000 + _worker * 1000), 1000)


def free_address():
    while True:
        port = _ports.pop()
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return f"127.0.0.1:{port}"


def host_and_port(address):
    host, port = address.split(":")
    return host, int(port)


class Server:
    """`stylus broker` or `stylus run`, with a Kafka listener at `address`."""

    def __init__(self, data, *arguments):
        self.address, self.listen, self.http = free_address(), free_address(), free_address()
        addresses = ["--listen", self.listen, "--kafka", self.address, "--http", self.http]
        self.command = [STYLUS, *arguments, "--data", data, *addresses]
        self.cluster = Cluster(self.address)
        self.processes = contextlib.ExitStack()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.processes.close()
            raise
        return self

    def __exit__(self, *_):
        self.cluster.disconnect()
        self.processes.close()

    def start(self):
        self.process = self.processes.enter_context(Process(*self.command))
        self.process.wait_until(self._answers, "the Kafka listener")

    def kill(self):
        self.cluster.disconnect()
        self.process.kill()

    def _answers(self):
        with contextlib.suppress(OSError), socket.create_connection(host_and_port(self.address), PATIENCE) as probe:
            probe.sendall(struct.pack(">ihhih", 10, API_VERSIONS, 0, 0, 0))
            return probe.recv(1)

    def metric(self, name, **labels):
        """The value of the one sample with these labels, or None."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://{self.http}/metrics", timeout=PATIENCE) as response:
                text = response.read().decode()
        except OSError as error:
            print(error)
            return None
        values = [
            float(value)
            for written, value in re.findall(rf"^{name}{{(.*)}} (\S+)$", text, re.MULTILINE)
            if all(f'{label}="{wanted}"' in written.split(",") for label, wanted in labels.items())
        ]
        assert len(values) <= 1, text
        return values[0] if values else None


class Request(NamedTuple):
    api: int
    size: int


class Relay:
    """Passes connections on to `target`, and notes the requests.

    While `losing` is set, the answer to a Produce request and all that follow it on its connection are thrown away,
    and `lost` is set.
    """

    def __init__(self):
        self.address = free_address()
        self.target = None
        self.requests = []
        self.losing = self.lost = False
        self.listener = socket.create_server(host_and_port(self.address))

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def sizes(self, api):
        return [request.size for request in self.requests if request.api == api]

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self.listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(host_and_port(self.target)) as server:
            apis, deaf = {}, False

            def request(frame):
                api, _, correlation = struct.unpack_from(">hhi", frame)
                apis[correlation] = api
                self.requests.append(Request(api, len(frame)))
                return True

            def answer(frame):
                nonlocal deaf
                if self.losing and apis.get(struct.unpack_from(">i", frame)[0]) == PRODUCE:
                    deaf = self.lost = True
                return not deaf

            answers = threading.Thread(target=_pump, args=[server, client, answer], daemon=True)
            answers.start()
            _pump(client, server, request)
            answers.join()


def _pump(source, sink, passes):
    """Copies the frames that `passes` accepts, and then the end of the stream."""
    with contextlib.suppress(OSError), source.makefile("rb") as frames:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while len(prefix := frames.read(4)) == 4:
            size = int.from_bytes(prefix)
            if len(frame := frames.read(size)) < size:
                break
            if passes(frame):
                sink.sendall(prefix + frame)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
