// Run a streaming model one frame at a time, with onnxruntime-web.
//   node examples/stream.cjs MODEL.onnx FRAMES.json
const fs = require("node:fs");
const ort = require("onnxruntime-web");

async function main(model, frames) {
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(fs.readFileSync(model)); // in a browser, give the URL
  const [source, ...states] = session.inputMetadata;
  const feed = {};
  for (const { name, shape } of states) {
    const sizes = shape.map((size) => (size === "batch" ? 1 : size));
    feed[name] = new ort.Tensor(new Float32Array(sizes.reduce((a, b) => a * b)), sizes);
  }
  for (const frame of JSON.parse(fs.readFileSync(frames))) {
    feed[source.name] = new ort.Tensor(Float32Array.from(frame), [1, 1, frame.length]);
    const results = await session.run(feed);
    for (const { name } of states) feed[name] = results[name.replace(/_in$/, "_out")];
    console.log(JSON.stringify(Array.from(results[session.outputNames[0]].data)));
  }
}

main(...process.argv.slice(2));
