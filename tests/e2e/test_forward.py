"""`berth forward`."""

import concurrent.futures
import contextlib
import hashlib
import os
import signal
import socket
import urllib.request

import pytest

from support.api import TIMEOUT
from support.cli import client_of, finish
from support.ports import ECHO, HTTP, SINK, UNUSED, start_services


@pytest.fixture(scope="module")
def guest(module_sandbox):
    return start_services(module_sandbox)


@contextlib.contextmanager
def forwarding(server, guest, *routes):
    """Gives the process, and each route's local address."""
    with client_of(server).start("forward", guest.id, *routes) as process:
        try:
            addresses = [process.stdout.readline().split()[0].decode().rpartition(":") for _ in routes]
            yield process, *((host.strip("[]"), int(port)) for host, _, port in addresses)
        finally:
            process.kill()


def connect(address):
    return socket.create_connection(address, TIMEOUT)


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def test_many_connections_are_open_at_once_and_each_gets_its_own_bytes(server, guest):
    with forwarding(server, guest, f"0:{ECHO}") as (_, address), contextlib.ExitStack() as stack:
        assert address[0] == "127.0.0.1"
        connections = [stack.enter_context(connect(address)) for _ in range(100)]
        for number, connection in enumerate(connections):
            connection.sendall(bytes([number]))
        assert [connection.recv(1)[0] for connection in connections] == list(range(100))


def test_nothing_is_lost_in_bulk_or_at_a_half_close(server, guest):
    data = os.urandom(8_000_000)
    with forwarding(server, guest, f"[::1]:0:{ECHO}", f":{SINK}", f"0:{HTTP}") as (_, echo, sink, web):
        with connect(echo) as connection, concurrent.futures.ThreadPoolExecutor() as pool:
            echoed = pool.submit(read_all, connection)
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            assert echoed.result() == data + b"bye"
        with connect(sink) as connection:
            assert read_all(connection) == b"hello"
            connection.sendall(data)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open("http://{}:{}/report".format(*web)) as report:
            assert report.read().decode() == hashlib.sha256(data).hexdigest()


def test_it_outlasts_a_closed_port_and_a_suspend_and_cleans_up_at_an_interrupt(server, guest):
    with forwarding(server, guest, f"0:{UNUSED}", f"0:{ECHO}") as (process, unused, echo):
        with pytest.raises(ConnectionResetError), connect(unused) as connection:
            connection.recv(1)
        for end in (lambda: guest.act("suspend"), lambda: process.send_signal(signal.SIGINT)):
            with connect(echo) as connection:
                connection.sendall(b"a")
                assert connection.recv(1) == b"a"
                end()
                with pytest.raises(ConnectionResetError):
                    connection.recv(1)
        result = finish(process)
    assert result.returncode == 128 + signal.SIGINT
    assert result.stderr.splitlines() == [
        f"berth: warning: nothing in the sandbox accepts connections on port {UNUSED}"
    ]
    newest = server.api.call("GET", f"{guest.path}/sessions?kind=port&limit=2")["data"]
    assert [session["state"] for session in newest] == ["revoked"] * 2


def test_wrong_arguments_are_explained(server, guest):
    berth = client_of(server)
    for route in ("0", "http", "80:", "70000:80", "a:b:80"):
        assert "LOCAL_PORT:PORT" in berth.fails("forward", guest.id, route)
    assert "not found" in berth.fails("forward", "absent", "0:80")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in berth.fails("forward", guest.id, str(taken.getsockname()[1]))
