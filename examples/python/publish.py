"""Publishes an order to a hub's plain-in port.

python publish.py tcp://127.0.0.1:7472 order.created.eu.de
"""

import argparse
import sys

import msgpack
import zmq


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="the hub's plain-in port, as tcp://HOST:PORT")
    parser.add_argument("topic")
    args = parser.parse_args()

    with zmq.Context() as context, context.socket(zmq.XPUB) as socket:
        socket.heartbeat_ivl = 1000
        socket.linger = 5000
        socket.connect(args.address)
        # ZeroMQ drops what nobody has subscribed to yet. XPUB shows when the hub has.
        if not socket.poll(timeout=5000):
            sys.exit(f"no hub takes plain messages at {args.address}")
        order = {"id": 7, "cents": 1999}
        socket.send_multipart([args.topic.encode(), msgpack.packb(order)])


if __name__ == "__main__":
    main()
