// Build and save models in TensorFlow.js itself, and record them. See tfjs_recorder.js for what to install.
//
//     NODE_PATH=node_modules node tfjs_layers.js tests/cases/tfjs [NAME...]

const fs = require('fs');
const path = require('path');
const tf = require('@tensorflow/tfjs');
const {record} = require('./tfjs_recorder.js');

const L = tf.layers;
const sequences = {returnSequences: true};
const through = (x, ...layers) => layers.reduce((tensor, layer) => layer.apply(tensor), x);
const chain = (...layers) => tf.sequential({layers});
const both = (layer, mergeMode = 'concat') => L.bidirectional({layer, mergeMode});
const masked = (steps = null) => L.masking({inputShape: [steps, 3]});

const CASES = {
  // Every layer has the shapes of another, and so have the two directions.
  equal_shapes: () => chain(
      L.lstm({units: 3, inputShape: [null, 3], ...sequences}), L.lstm({units: 3, goBackwards: true, ...sequences}),
      both(L.gru({units: 3, ...sequences}), 'sum'), both(L.gru({units: 3, ...sequences}), 'ave'),
      L.timeDistributed({layer: L.dense({units: 3})}), L.dense({units: 3, trainable: false}), L.dense({units: 3})),

  masked_tokens: () => chain(
      L.embedding({inputDim: 9, outputDim: 4, maskZero: true}), L.spatialDropout1d({rate: 0.3}),
      both(L.lstm({units: 3, ...sequences})), L.batchNormalization(), L.layerNormalization(),
      L.gru({units: 5, goBackwards: true, unroll: true, ...sequences}),
      L.timeDistributed({layer: L.dense({units: 4})}), L.simpleRNN({units: 2, ...sequences}),
      L.globalAveragePooling1d()),

  mask_left_for_decoder: () => chain(
      masked(6), L.lstm({units: 4}), L.repeatVector({n: 6}), L.gru({units: 5, ...sequences})),

  mask_longer_than_sequence: () => chain(
      masked(), L.conv1d({filters: 4, kernelSize: 2}), L.maxPooling1d({poolSize: 2}),
      both(L.lstm({units: 2, ...sequences}), 'mul')),

  masks_in_branches() {
    const [a, b, c] = [0, 1, 2].map(() => tf.input({shape: [6, 3]}));
    const [first, second] = [a, b].map((x) => L.masking().apply(x));
    const joined = through([first, second], L.concatenate(), L.gru({units: 2}));
    const [before, after] = [0, 1].map(() => L.simpleRNN({units: 2}).apply(c));
    const sum = through([c, L.dense({units: 3}).apply(first)], L.add(), L.lstm({units: 2}));
    const attention = through(second, L.dense({units: 1}), L.flatten(), L.softmax());
    return tf.model({inputs: [a, b, c], outputs: [L.concatenate().apply([after, joined, before]), sum, attention]});
  },

  nested_models() {
    const inner = chain(L.lstm({units: 3, inputShape: [null, 3], ...sequences}), L.dense({units: 3}));
    const step = chain(L.dense({units: 3, inputShape: [3], activation: 'tanh'}), L.dense({units: 3}));
    const [x, shared] = [tf.input({shape: [null, 3]}), L.gru({units: 3, ...sequences})];
    return tf.model({inputs: x, outputs: through(x, L.masking(), inner, L.timeDistributed({layer: step}), shared, shared)});
  },

  stacked_cells() {
    const x = tf.input({shape: [null, 3]});
    const cell = [L.gruCell({units: 3}), L.gruCell({units: 3}), L.simpleRNNCell({units: 2}), L.lstmCell({units: 4})];
    return tf.model({inputs: x, outputs: through(x, L.masking(), L.rnn({cell, returnState: true, ...sequences}))});
  },

  initial_states() {
    const [x, y] = [tf.input({shape: [null, 3]}), tf.input({shape: [null, 2]})];
    const [, ...initialState] = L.lstm({units: 4, returnState: true}).apply(x);
    const decoder = L.lstm({units: 4, ...sequences});
    return tf.model({inputs: [x, y], outputs: decoder.apply(L.masking().apply(y), {initialState})});
  },

  stateful: () => chain(
      L.lstm({units: 4, stateful: true, batchInputShape: [5, null, 3], ...sequences}),
      L.gru({units: 2, stateful: true, recurrentActivation: 'sigmoid'})),

  activations_and_merges() {
    const x = tf.input({shape: [6, 3]});
    const y = L.gru({units: 4, activation: null, recurrentActivation: 'softsign', useBias: false, ...sequences}).apply(x);
    const z = L.rescaling({scale: 9, offset: 0.5}).apply(y);
    const names = [
      'elu', 'gelu', 'hardSigmoid', 'linear', 'logSoftmax', 'mish', 'relu', 'relu6', 'selu', 'sigmoid', 'softmax',
      'softplus', 'softsign', 'swish', 'tanh',
    ];
    const layers = [
      ...names.map((activation) => L.activation({activation})), L.elu(), L.leakyReLU(), L.leakyReLU({alpha: 0.1}),
      L.prelu({sharedAxes: [1]}), L.reLU({maxValue: 2}), L.thresholdedReLU({theta: 0.7}), L.softmax({axis: -1}),
      L.dropout({rate: 0.5}), L.gaussianDropout({rate: 0.5}), L.alphaDropout({rate: 0.5}), L.gaussianNoise({stddev: 1}),
      L.batchNormalization({axis: 2, center: false}), L.layerNormalization({axis: [1, 2], scale: false}),
    ];
    const [last, other] = [L.globalMaxPooling1d().apply(y), L.dense({units: 4}).apply(x)];
    const merges = [L.add(), L.average(), L.maximum(), L.minimum(), L.multiply()];
    const outputs = [
      L.concatenate().apply([...layers.map((one) => one.apply(z)), ...merges.map((one) => one.apply([other, last]))]),
      L.dot({axes: 2, normalize: true}).apply([y, other]), L.dot({axes: [2, 1]}).apply([other, last]),
    ];
    return tf.model({inputs: x, outputs});
  },

  convolutions() {
    const [x, same] = [tf.input({shape: [6, 8]}), {padding: 'same'}];
    const image = through(
        x, L.conv1d({filters: 8, kernelSize: 2, dilationRate: 2, activation: 'tanh', ...same}),
        L.averagePooling1d({poolSize: 3, strides: 1, ...same}), L.reshape({targetShape: [-1, 4, 2]}),
        L.zeroPadding2d({padding: [[1, 0], [2, 1]]}), L.conv2d({filters: 3, kernelSize: 2, strides: [1, 2], ...same}),
        L.separableConv2d({filters: 2, kernelSize: 2, ...same}),
        L.depthwiseConv2d({kernelSize: 2, depthMultiplier: 2, activation: 'elu', ...same}),
        L.cropping2D({cropping: [[0, 1], [0, 0]]}), L.averagePooling2d({poolSize: 2, strides: 1, ...same}),
        L.maxPooling2d({poolSize: [1, 2]}));
    const steps = through(
        image, L.reshape({targetShape: [6, 2, 4, 1]}), L.conv3d({filters: 2, kernelSize: 2, ...same}),
        L.averagePooling3d({poolSize: [1, 1, 2]}), L.maxPooling3d({poolSize: [2, 1, 1]}),
        L.timeDistributed({layer: L.flatten()}), L.permute({dims: [2, 1]}), L.lstm({units: 2}));
    const ends = [L.globalAveragePooling2d({}), L.globalMaxPooling2d({}), L.flatten({dataFormat: 'channelsFirst'})];
    return tf.model({inputs: x, outputs: L.concatenate().apply([steps, ...ends.map((one) => one.apply(image))])});
  },

  model_comes_first() {
    const word = chain(L.masking({inputShape: [3, 1]}), L.gru({units: 2}));
    return chain(
        chain(masked(6), L.lstm({units: 3, ...sequences})), L.simpleRNN({units: 3, ...sequences}),
        L.reshape({targetShape: [6, 3, 1]}), L.timeDistributed({layer: word}));
  },
};

let seed = 1;
const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;

// Five rows: complete, right-padded, left-padded, with holes, and empty. Each input has them in another order.
function padded(input, number, steps, hasTokens) {
  const length = input.shape[1] ?? steps;
  const rows = [() => true, (t) => t < length - 2, (t) => t >= 2, (t) => t % 2 === 1, () => false];
  const step = (isReal) => (hasTokens ? isReal * Math.ceil(random() * 8) :
      Array.from({length: input.shape[2]}, () => isReal * Math.round(random() * 300 - 150) / 100));
  return rows.map((_, row) => Array.from({length}, (_, t) => step(rows[(row + number) % 5](t))));
}

async function save(model, folder) {
  fs.mkdirSync(folder, {recursive: true});
  for (const weight of model.weights) {
    const offset = weight.name.includes('variance') ? 1 : 0;
    weight.write(tf.tensor(Array.from({length: weight.read().size}, () => offset + random() * 1.2 - 0.6), weight.shape));
  }
  await model.save(tf.io.withSaveHandler(async (saved) => {
    const manifest = [{paths: ['./weights.bin'], weights: saved.weightSpecs}];
    const {modelTopology, format, generatedBy, convertedBy} = saved;
    const document = {modelTopology, format, generatedBy, convertedBy, weightsManifest: manifest};
    fs.writeFileSync(path.join(folder, 'model.json'), JSON.stringify(document) + '\n');
    fs.writeFileSync(path.join(folder, 'weights.bin'), Buffer.from(saved.weightData));
  }));
  const lengths = model.inputs[0].shape[1] ? [6] : [6, 9];
  const runs = lengths.map((steps) => ({inputs: model.inputs.map((x, n) => padded(x, n, steps, x.shape.length === 2))}));
  fs.writeFileSync(path.join(folder, 'runs.json'), JSON.stringify(runs));
  await record(folder);
}

module.exports = {save};

if (require.main === module) {
  (async () => {
    const [root, ...names] = process.argv.slice(2);
    for (const name of names.length ? names : Object.keys(CASES)) await save(CASES[name](), path.join(root, name));
  })();
}
