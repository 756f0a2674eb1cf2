"""Tests that do not kill their broker share one for each worker, and keep apart by the names they use."""

import pytest

pytest.register_assert_rewrite("clients", "processes", "servers")

from clients import DRIVERS  # noqa: E402
from servers import Relay, Server  # noqa: E402


@pytest.fixture(params=DRIVERS)
def client(request):
    return request.param


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("shared"), "broker") as server:
        yield server


@pytest.fixture
def cluster(shared):
    yield shared.cluster
    print(shared.process)
    assert shared.process.running()


@pytest.fixture(scope="session")
def shared_behind_relay(tmp_path_factory):
    data = tmp_path_factory.mktemp("relayed")
    with Relay() as relay, Server(data, "broker", "--kafka-advertise", relay.address) as server:
        relay.target = server.address
        yield server, relay


@pytest.fixture
def relay(shared_behind_relay):
    """The relay whose address a broker advertises."""
    server, relay = shared_behind_relay
    relay.requests.clear()
    yield relay
    print(server.process)
    assert server.process.running()
