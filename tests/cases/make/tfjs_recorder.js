// Run saved models in TensorFlow.js, and write what they give to runs.json in each folder.
//
//     npm install @tensorflow/tfjs@4.22.0
//     NODE_PATH=node_modules node tfjs_recorder.js FOLDER...
//
// The inputs are those already in runs.json. A stateful model keeps its state from one run to the next.

const fs = require('fs');
const path = require('path');
const tf = require('@tensorflow/tfjs');

async function load(folder) {
  const document = JSON.parse(fs.readFileSync(path.join(folder, 'model.json')));
  const artifacts = await tf.io.getModelArtifactsForJSON(document, async (groups) => {
    const shards = groups.flatMap((group) => group.paths).map((name) => fs.readFileSync(path.join(folder, name)));
    return [groups.flatMap((group) => group.weights), new Uint8Array(Buffer.concat(shards)).buffer];
  });
  return (document.modelTopology.node ? tf.loadGraphModel : tf.loadLayersModel)(tf.io.fromMemory(artifacts));
}

async function record(folder) {
  const [model, file] = [await load(folder), path.join(folder, 'runs.json')];
  const runs = JSON.parse(fs.readFileSync(file));
  for (const run of runs) {
    const inputs = run.inputs.map((values, index) => tf.tensor(values, undefined, model.inputs[index].dtype));
    const outputs = [model.executeAsync ? await model.executeAsync(inputs) : model.predict(inputs)].flat();
    run.outputs = outputs.map((tensor) => tensor.arraySync());
  }
  fs.writeFileSync(file, JSON.stringify(runs, (_, x) => (typeof x === 'number' ? Number(x.toPrecision(8)) : x)) + '\n');
}

module.exports = {record};

if (require.main === module) {
  (async () => {
    for (const folder of process.argv.slice(2)) await record(folder);
  })();
}
