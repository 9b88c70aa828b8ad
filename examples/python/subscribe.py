"""Prints the messages from a hub's plain-out port whose topics start with a prefix.

python subscribe.py tcp://127.0.0.1:7473 order.
"""

import argparse

import msgpack
import zmq


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="the hub's plain-out port, as tcp://HOST:PORT")
    parser.add_argument(
        "prefix", nargs="?", default="", help="plain text, not a pattern"
    )
    args = parser.parse_args()

    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.heartbeat_ivl = 1000
        socket.subscribe(args.prefix)
        socket.connect(args.address)
        while True:
            topic, payload = socket.recv_multipart()
            try:
                body = msgpack.unpackb(payload)
            except ValueError:  # published as JSON or raw bytes
                body = payload
            print(topic.decode(), body, flush=True)


if __name__ == "__main__":
    main()
