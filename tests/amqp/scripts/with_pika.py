"""Ordinary jobs through pika. URL names the broker."""

import datetime
import decimal
import json
import os
import ssl
import subprocess
import sys
import unittest

import pika

DIRECT_REPLIES = "amq.rabbitmq.reply-to"

# Takes its prefetch, says so, and never acknowledges.
HOLDER = """
import os, pika
channel = pika.BlockingConnection(pika.URLParameters(os.environ["URL"])).channel()
channel.basic_qos(prefetch_count=2)
for _, _, body in channel.consume("work"):
    print(body.decode(), flush=True)
"""


class Broker(unittest.TestCase):
    def parameters(self):
        return pika.URLParameters(os.environ["URL"])

    def setUp(self):
        self.connection = pika.BlockingConnection(self.parameters())
        self.addCleanup(self.connection.close)
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()

    def bound(self, exchange, *keys):
        queue = self.channel.queue_declare("", exclusive=True).method.queue
        for key in keys:
            self.channel.queue_bind(queue, exchange, key)
        return queue

    def receive(self, queue, **options):
        message = next(self.channel.consume(queue, inactivity_timeout=30, **options))
        self.assertIsNotNone(message[0], f"nothing came from {queue}")
        return message

    def drain(self, queue):
        bodies = []
        while (body := self.channel.basic_get(queue, auto_ack=True)[2]) is not None:
            bodies.append(body.decode())
        return bodies

    def answer(self, channel, request, body):
        reply = pika.BasicProperties(
            correlation_id=request.correlation_id, content_type=request.content_type
        )
        channel.basic_publish("", request.reply_to, body, reply)


class Jobs(Broker):
    def test_a_killed_worker_leaves_what_it_prefetched_to_another(self):
        self.channel.queue_declare("work", durable=True)
        for number in range(5):
            self.channel.basic_publish("", "work", str(number))
        command = [sys.executable, "-c", HOLDER]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as holder:
            held = [holder.stdout.readline(), holder.stdout.readline()]
            ready = self.channel.queue_declare("work", passive=True).method
            holder.kill()
        self.assertEqual(held, [b"0\n", b"1\n"])
        self.assertEqual((ready.message_count, ready.consumer_count), (3, 1))
        self.channel.basic_qos(prefetch_count=1)
        marks = {}
        while len(marks) < 5:
            method, _, body = self.receive("work")
            marks[int(body)] = method.redelivered
            self.channel.basic_ack(method.delivery_tag)
        self.assertEqual(marks, {0: True, 1: True, 2: False, 3: False, 4: False})

    def test_each_kind_of_exchange_routes(self):
        for kind, expected in [
            ("fanout", [["a.b", "a.*", "c"], ["a.b", "a.*", "c"]]),
            ("direct", [["a.*"], ["a.b", "c"]]),
            ("topic", [["a.b", "a.*"], ["a.b", "c"]]),
        ]:
            self.channel.exchange_declare(kind, kind)
            queues = [self.bound(kind, "a.*"), self.bound(kind, "a.b", "c")]
            for key in ["a.b", "a.*", "c"]:
                self.channel.basic_publish(kind, key, key)
            self.assertEqual([self.drain(queue) for queue in queues], expected)

    def test_a_request_is_answered_on_a_queue_and_directly(self):
        server = self.connection.channel()
        server.queue_declare("upper", exclusive=True)
        server.basic_consume(
            "upper",
            lambda _, __, request, body: self.answer(server, request, body.upper()),
            auto_ack=True,
        )
        for reply_to in [self.bound(""), DIRECT_REPLIES]:
            client, replies = self.connection.channel(), []
            client.basic_consume(
                reply_to,
                lambda *message, replies=replies: replies.append(message),
                auto_ack=True,
            )
            request = pika.BasicProperties(reply_to=reply_to, correlation_id="7")
            client.basic_publish("", "upper", "hi", request)
            for _ in range(3000):
                self.connection.process_data_events(0 if replies else 0.01)
            self.assertEqual(
                [(it[2].correlation_id, it[3]) for it in replies], [("7", b"HI")]
            )

    def test_a_publisher_hears_of_unroutable_and_refused_messages(self):
        with self.assertRaises(pika.exceptions.UnroutableError) as returned:
            self.channel.basic_publish("amq.direct", "nobody", "back", mandatory=True)
        [message] = returned.exception.messages
        self.assertEqual((message.method.reply_code, message.body), (312, b"back"))
        bounds = {"x-max-length": 1, "x-overflow": "reject-publish"}
        self.channel.queue_declare("small", exclusive=True, arguments=bounds)
        self.channel.basic_publish("", "small", "fits", mandatory=True)
        with self.assertRaises(pika.exceptions.NackError):
            self.channel.basic_publish("", "small", "does not")

    def test_properties_and_typed_headers_come_back_as_they_were(self):
        when = datetime.datetime(2030, 1, 2, tzinfo=datetime.UTC)
        headers = {"n": 2**40, "d": decimal.Decimal("1.5"), "t": when, "b": b"\xff"}
        headers["nested"] = {"list": [True, None, "é"]}
        sent = pika.BasicProperties(
            "text/plain",
            "utf-8",
            headers,
            2,
            3,
            "c",
            "r",
            "60000",
            "m",
            9,
            "t",
            "guest",
            "a",
        )
        queue = self.bound("")
        self.channel.basic_publish("", queue, b"\0" * 300_000, sent)
        _, properties, body = self.receive(queue)
        self.assertEqual((properties, body), (sent, b"\0" * 300_000))

    def test_a_rejected_message_returns_through_a_queue_that_waits(self):
        self.channel.exchange_declare("retry", "direct")
        self.channel.queue_declare(
            "tasks", durable=True, arguments={"x-dead-letter-exchange": "retry"}
        )
        waits = {"x-dead-letter-exchange": "", "x-message-ttl": 100}
        self.channel.queue_declare("waiting", durable=True, arguments=waits)
        self.channel.queue_bind("waiting", "retry", "tasks")
        self.channel.basic_publish("", "tasks", "again")
        for _ in range(3):
            method, properties, body = self.receive("tasks")
            self.channel.basic_reject(method.delivery_tag, requeue=False)
        deaths = [
            (it["queue"], it["reason"], it["count"])
            for it in properties.headers["x-death"]
        ]
        self.assertEqual(deaths, [("waiting", "expired", 2), ("tasks", "rejected", 2)])
        self.assertEqual(
            (body, properties.headers["x-first-death-queue"]), (b"again", "tasks")
        )


class Native(Broker):
    def test_messages_and_requests_go_both_ways(self):
        def publish(topic, value, **properties):
            properties = pika.BasicProperties("application/json", **properties)
            self.channel.basic_publish(
                "amq.topic", topic, json.dumps(value), properties
            )

        queue = self.bound("amq.topic", "order.shipped.*", "text.upper")
        publish("number.double", 21, reply_to=queue, correlation_id="question")
        _, reply, body = self.receive(queue)
        self.assertEqual((reply.correlation_id, body), ("question", b"42"))

        publish(
            "order.created.eu", {"id": 7, "city": "Köln"}, headers={"tenant": "acme"}
        )
        method, order, body = self.receive(queue)
        self.assertEqual(json.loads(body), {"id": 8, "city": "Åre"})
        self.assertEqual(
            (method.routing_key, order.message_id, order.headers["tenant"]),
            ("order.shipped.eu", "order-8", "acme"),
        )
        _, request, body = self.receive(queue)
        self.answer(self.channel, request, body.upper())


class Secure(Broker):
    def parameters(self):
        parameters = super().parameters()
        parameters.ssl_options = pika.SSLOptions(
            ssl.create_default_context(), "127.0.0.1"
        )
        return parameters

    def test_a_large_message_goes_there_and_back(self):
        queue = self.bound("")
        self.channel.basic_publish("", queue, b"x" * 3_000_000)
        self.assertEqual(self.receive(queue)[2], b"x" * 3_000_000)
