// Logs and orders through amqplib. URL names the broker.

const assert = require("node:assert");
const amqp = require("amqplib");

async function reached(channel, exchange, bindings, key) {
  await channel.assertExchange(exchange, "topic", { durable: true });
  for (const [queue, pattern] of Object.entries(bindings)) {
    await channel.assertQueue(queue, { durable: true });
    await channel.bindQueue(queue, exchange, pattern);
  }
  channel.publish(exchange, key, Buffer.from(key), { persistent: true });
  await channel.waitForConfirms();
  const queues = [];
  for (const queue of Object.keys(bindings)) {
    const message = await channel.get(queue, { noAck: true });
    if (message) {
      assert.deepEqual([message.fields.exchange, message.fields.routingKey], [exchange, key]);
      queues.push(queue);
    }
  }
  return queues;
}

async function main() {
  const connection = await amqp.connect(process.env.URL);
  const channel = await connection.createConfirmChannel();
  const logs = { "logs.critical": "*.critical", "logs.kernel": "kern.*", "logs.all": "#" };
  assert.deepEqual(await reached(channel, "logs", logs, "kern.critical"), Object.keys(logs));
  assert.deepEqual(await reached(channel, "logs", logs, "auth.info"), ["logs.all"]);
  const orders = {
    "orders.eu.payments": "order.*.eu.#",
    "orders.inventory": "order.created.#",
    "orders.cancelled": "order.cancelled.*",
  };
  assert.deepEqual(await reached(channel, "orders", orders, "order.created.eu.de"), [
    "orders.eu.payments",
    "orders.inventory",
  ]);
  await connection.close();
}

main();
