// The host process of onnxruntime-web. It speaks the protocol of ../backend/__init__.py.
const fs = require("node:fs");
const path = require("node:path");
const readline = require("node:readline");
const { Worker } = require("node:worker_threads");

const ARRAYS = {
  bool: Uint8Array, float16: Uint16Array, float32: Float32Array, float64: Float64Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const sessions = new Map();
console.log = console.info = console.error; // only replies may go to the standard output
process.on("SIGINT", () => {});

// A model keeps the main thread busy, so another one ends the process if its parent dies.
const watch = `setInterval(() => process.ppid === ${process.ppid} || process.kill(process.pid, "SIGKILL"), 200)`;
new Worker(watch, { eval: true }).unref();

// NODE_PATH is searched too.
const globalPackages = path.join(path.dirname(process.execPath), "..", "lib");
const runtime = () => require(require.resolve("onnxruntime-web", { paths: [process.cwd(), globalPackages] }));

const verbs = {
  version: () => runtime().env.versions.web,

  async load({ key, path: file, outputs, threads }) {
    const ort = runtime();
    ort.env.wasm.numThreads = threads;
    const data = `${file}.data`;
    const externalData = fs.existsSync(data) ? [{ path: path.basename(data), data: fs.readFileSync(data) }] : [];
    const settings = { executionProviders: ["wasm"], logSeverityLevel: 4, externalData };
    sessions.set(key, { outputs, session: await ort.InferenceSession.create(fs.readFileSync(file), settings) });
    return null;
  },

  async run({ key, feed, folder }) {
    const entry = sessions.get(key);
    const tensor = ({ file, type, dims }) =>
      new (runtime().Tensor)(type, new ARRAYS[type](new Uint8Array(fs.readFileSync(file)).buffer), dims);
    entry.feed = Object.fromEntries(Object.entries(feed).map(([name, described]) => [name, tensor(described)]));
    const results = await entry.session.run(entry.feed);
    return entry.outputs.map((name, index) => {
      const { data, type, dims } = results[name];
      const file = path.join(folder, `output-${index}`);
      fs.writeFileSync(file, data);
      return { file, type, dims };
    });
  },

  async time({ key, repeats }) {
    const { session, feed } = sessions.get(key);
    const [start, usage] = [performance.now(), process.cpuUsage()];
    for (let count = 0; count < repeats; count++) await session.run(feed);
    const { user, system } = process.cpuUsage(usage);
    return [(performance.now() - start) / 1e3 / repeats, (user + system) / 1e6 / repeats];
  },
};

async function serve() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    let reply;
    try {
      for (const key of request.closed) {
        await sessions.get(key)?.session.release();
        sessions.delete(key);
      }
      reply = { result: await verbs[request.verb](request) };
    } catch (error) {
      reply = { error: String(error.message ?? error).split("\nRequire stack")[0] };
    }
    process.stdout.write(`${JSON.stringify(reply)}\n`);
  }
  process.exit(0);
}

serve();
