"""libzmq peers for the hub's tests. The first argument names one."""

import json
import sys
import uuid

import msgpack
import zmq


def beating(kind: int, address: str) -> zmq.Socket:
    """A socket that pings often and never reconnects, so a dropped connection fails the test."""
    socket = zmq.Context.instance().socket(kind)
    socket.heartbeat_ivl = 20
    socket.heartbeat_timeout = 60_000
    socket.reconnect_ivl = -1
    socket.rcvtimeo = 30_000
    socket.connect(address)
    return socket


def publisher(address: str) -> None:
    socket = beating(zmq.XPUB, address)
    socket.recv()
    order = {"id": 7, "cents": 1999}
    for frames in [
        [b"order.json", json.dumps(order).encode()],
        [b"order.msgpack", msgpack.packb(order)],
        [b"order.stated", json.dumps(order).encode(), b"application/ld+json"],
        [b"blob", b"\xc1" * 1_000_000],
    ]:
        socket.poll(timeout=100)  # leaves time for heartbeats
        socket.send_multipart(frames)
    sys.stdin.read()


def subscriber(address: str) -> None:
    """Reports each numbered message, which must come in order, and the end of its connection."""
    socket = beating(zmq.SUB, address)
    hang_ups = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    socket.subscribe("wanted.")
    socket.recv_multipart()
    print("joined", flush=True)
    expected = 0
    while not hang_ups.poll(timeout=0):
        if (
            socket.poll(timeout=50)
            and (topic := socket.recv_multipart()[0]) != b"wanted.probe"
        ):
            assert topic == f"wanted.{expected}".encode(), (topic, expected)
            print(f"got {expected}.", flush=True)
            expected += 1
    print("disconnected", flush=True)
    sys.stdin.read()


def dealer(address: str) -> None:
    """A client written from the wire protocol in docs/reference/hub-protocol.md."""
    socket = beating(zmq.DEALER, address)
    pushed = []

    def call(request: object) -> object:
        socket.send(msgpack.packb([1, request]))
        while (frame := msgpack.unpackb(socket.recv()))[0] == 0:
            if frame[1] != "heartbeat":
                pushed.append(frame[1])
        return frame[1]

    hello = {
        "protocol": 1,
        "client": str(uuid.uuid4()),
        "exchange": "default",
        "liveness_ms": 30_000,
        "timeout_ms": 30_000,
    }
    socket.send(msgpack.packb(hello))
    number, reply = msgpack.unpackb(socket.recv())
    assert number == 0 and {"epoch", "session", "max_request_bytes"} <= set(
        reply["welcome"]
    )

    declared = call({"declare": {"queue": "jobs", "spec": {"bindings": ["order.#"]}}})
    assert declared["declared"]["bindings"] == ["order.#"]
    order = msgpack.packb({"id": 7, "cents": 1999})
    message = [
        "one",
        "order.new",
        1_700_000_000_000_000,
        "application/msgpack",
        {},
        order,
    ]
    published = call({"publish": {"sequence": 1, "messages": [[message, None]] * 2}})
    assert published == {"published": [[2, {"matched": 2, "catchers": 0, "full": []}]]}

    assert call({"consume": {"queue": "jobs", "id": 5, "name": "python"}}) == "done"
    window = {"messages": 10, "bytes": 1_000_000}
    assert call({"trade": {"consumer": 5, "outcomes": [], "window": window}}) == "done"
    first, second = pushed.pop()["deliveries"]["deliveries"]
    assert first[1:] == [message, 1]
    dead = {"dead_letter": {"reason": "no", "attempts": 1}}
    outcomes = [[first[0], "ack"], [second[0], dead]]
    assert (
        call({"trade": {"consumer": 5, "outcomes": outcomes, "window": window}})
        == "done"
    )

    assert call({"inspect": {"depth": ["jobs"]}}) == {"answer": {"depth": 0}}
    assert call({"manage": {"purge_dead": {"queue": "jobs", "ids": None}}}) == {
        "count": 1
    }
    assert call({"manage": {"delete": "jobs"}}) == {"count": 0}
    assert pushed == [{"gone": {"consumer": 5}}]
    assert call({"manage": {"purge": "jobs"}})["failed"]["kind"] == "not_found"
    assert call("goodbye") == "done"


if __name__ == "__main__":
    {"publisher": publisher, "subscriber": subscriber, "dealer": dealer}[sys.argv[1]](
        *sys.argv[2:]
    )
