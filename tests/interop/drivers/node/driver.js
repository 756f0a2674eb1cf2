// The driver of KafkaJS.
"use strict";

const { once } = require("node:events");
const { CompressionTypes, Kafka } = require("kafkajs");

const options = JSON.parse(process.argv[3]);
const { topic } = options;
const kafka = new Kafka({
  brokers: [options.bootstrap],
  // By default it logs to standard output.
  logCreator: () => (entry) => console.error(entry.label, JSON.stringify(entry.log)),
});

const emit = (event, fields) => console.log(JSON.stringify({ event, ...fields }));
const fromHex = (text) => (text === null ? null : Buffer.from(text, "hex"));
const toHex = (bytes) => (bytes === null ? null : bytes.toString("hex"));

function message(line) {
  const record = JSON.parse(line);
  const headers = {};
  for (const [name, bytes] of record.headers) (headers[name] ??= []).push(fromHex(bytes));
  return { key: fromHex(record.key), value: fromHex(record.value), timestamp: String(record.timestamp), headers };
}

// KafkaJS leaves batching to its caller.
async function* inputBatches() {
  let rest = "";
  for await (const chunk of process.stdin.setEncoding("utf8")) {
    const lines = (rest + chunk).split("\n");
    rest = lines.pop();
    if (lines.length > 0) yield lines.map(message);
  }
}

async function connected(client, use) {
  await client.connect();
  await use(client);
  await client.disconnect();
}

function fail(error) {
  while (error.cause) error = error.cause;
  emit("error", { code: error.code, message: String(error) });
  process.exit(1);
}

const commands = {
  produce: () =>
    connected(kafka.producer({ idempotent: options.idempotent }), async (producer) => {
      const compression = { gzip: CompressionTypes.GZIP }[options.codec];
      for await (const messages of inputBatches()) {
        // The answer has only the first offset of each partition, and no count.
        const answers = await producer.send({ topic, messages, compression, acks: options.acks });
        const only = answers.length === 1 ? answers[0] : null;
        messages.forEach((_, index) =>
          emit("acked", { partition: only && only.partition, offset: only && Number(only.baseOffset) + index }),
        );
      }
    }),

  consume() {
    const session = options.session_ms && { sessionTimeout: options.session_ms, heartbeatInterval: 1000 };
    // A member beats only between fetches, so a fetch must be well within its session.
    const fetch = options.session_ms && { maxWaitTimeInMs: 1000 };
    return connected(kafka.consumer({ groupId: options.group, ...session, ...fetch }), async (consumer) => {
      let partitions = [];
      consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
        emit("revoked", { partitions });
        partitions = payload.memberAssignment[topic] ?? [];
        emit("assigned", { partitions });
      });
      consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || fail(payload.error));
      await consumer.subscribe({ topic, fromBeginning: true });
      await consumer.run({
        eachMessage: async ({ partition, message }) =>
          emit("record", {
            partition,
            offset: Number(message.offset),
            timestamp: Number(message.timestamp),
            key: toHex(message.key),
            value: toHex(message.value),
            headers: Object.entries(message.headers).flatMap(([name, values]) =>
              [values].flat().map((bytes) => [name, toHex(bytes)]),
            ),
          }),
      });
      await once(process.stdin.resume(), "end");
    });
  },

  offsets: () =>
    connected(kafka.admin(), async (admin) => {
      for (const time of options.times) {
        const [{ offset }] = await admin.fetchTopicOffsetsByTimestamp(topic, time);
        emit("offset", { offset: Number(offset) });
      }
    }),

  transact: () =>
    connected(kafka.producer({ transactionalId: topic, idempotent: true }), async (producer) => {
      const transaction = await producer.transaction();
      await transaction.send({ topic, messages: [{ value: "in a transaction" }] });
      await transaction.commit();
    }),

  admin: () =>
    connected(kafka.admin(), async (admin) => {
      emit("result", { result: (await admin[options.method](...options.arguments)) ?? null });
    }),
};

commands[process.argv[2]]().catch(fail);
