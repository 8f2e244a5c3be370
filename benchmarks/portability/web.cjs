// Do the jobs of run.py in onnxruntime-web, on WebAssembly.
const fs = require("node:fs");
const ort = require("onnxruntime-web");

const ARRAYS = {
  float16: Uint16Array, float32: Float32Array, float64: Float64Array,
  int8: Int8Array, int32: Int32Array, int64: BigInt64Array, uint8: Uint8Array, bool: Uint8Array,
};

function read({ dtype, shape, file }) {
  return new ort.Tensor(dtype, new ARRAYS[dtype](new Uint8Array(fs.readFileSync(file)).buffer), shape);
}

function fromHalf(bits) {
  const exponent = (bits >> 10) & 31, fraction = (bits & 1023) / 1024;
  return (bits >> 15 ? -1 : 1) * (exponent ? 2 ** (exponent - 15) * (1 + fraction) : 2 ** -14 * fraction);
}

function written({ type, dims, data }) {
  return { shape: dims, data: Array.from(data, type === "float16" && data instanceof Uint16Array ? fromHalf : Number) };
}

async function main() {
  ort.env.wasm.numThreads = 1;
  for (const job of JSON.parse(fs.readFileSync(process.argv[2]))) {
    const result = { answers: [] };
    try {
      const session = await ort.InferenceSession.create(fs.readFileSync(job.model), { executionProviders: ["wasm"] });
      for (const feed of job.feeds) {
        const outputs = await session.run(Object.fromEntries(feed.map((input) => [input.name, read(input)])));
        result.answers.push(job.outputs.map((name) => written(outputs[name])));
      }
      await session.release();
    } catch (error) {
      result.error = String(error);
    }
    fs.writeFileSync(job.result, JSON.stringify(result));
  }
}

main();
