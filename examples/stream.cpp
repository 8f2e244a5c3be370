// Stream 16-bit mono audio through a file that `onnx-rnn convert --streaming` wrote, with only ONNX Runtime.
//
//   stream MODEL.onnx SAMPLES_PER_CHUNK < AUDIO.raw
//
// It prints the model's first output after each chunk, as one line. The model takes [batch, time], or any other shape
// in which only the time axis is longer than 1, and all its states are float32.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

// A tensor of zeros for an input. Its time axis gets `steps`, and the batch gets 1.
Ort::Value zeros(const Ort::Session& session, size_t input, int64_t steps) {
    const Ort::TypeInfo type = session.GetInputTypeInfo(input);
    const auto info = type.GetTensorTypeAndShapeInfo();
    std::vector<int64_t> shape = info.GetShape();
    const std::vector<const char*> names = info.GetSymbolicDimensions();
    for (size_t axis = 0; axis < shape.size(); axis++) {
        if (shape[axis] < 0) shape[axis] = std::string(names[axis]) == "time" ? steps : 1;
    }
    auto tensor = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
    std::fill_n(tensor.GetTensorMutableData<float>(), tensor.GetTensorTypeAndShapeInfo().GetElementCount(), 0.0f);
    return tensor;
}

std::vector<const char*> pointers(const std::vector<std::string>& names) {
    std::vector<const char*> result;
    for (const std::string& name : names) result.push_back(name.c_str());
    return result;
}

void stream(const char* path, size_t chunk_size) {
    Ort::Env env;
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1);
    Ort::Session session(env, path, options);

    // The audio comes first. Every other input is a state NAME_in, which starts as zeros and then takes NAME_out.
    const std::vector<std::string> input_names = session.GetInputNames();
    std::vector<std::string> output_names = {session.GetOutputNames()[0]};
    std::vector<Ort::Value> inputs;
    for (size_t i = 0; i < input_names.size(); i++) {
        inputs.push_back(zeros(session, i, 0));
        if (i > 0) output_names.push_back(input_names[i].substr(0, input_names[i].size() - 2) + "out");
    }
    const auto in = pointers(input_names), out = pointers(output_names);
    const size_t flush = std::find(input_names.begin(), input_names.end(), "flush_in") - input_names.begin();

    std::vector<int16_t> samples(chunk_size);
    for (bool is_last = false; !is_last;) {
        const size_t count = std::fread(samples.data(), sizeof(int16_t), chunk_size, stdin);
        is_last = count < chunk_size;
        if (is_last && flush < inputs.size()) {
            *inputs[flush].GetTensorMutableData<float>() = 1;  // give what is still held back
        } else if (count == 0) {
            break;  // only a flush may be empty
        }
        inputs[0] = zeros(session, 0, count);
        for (size_t i = 0; i < count; i++) inputs[0].GetTensorMutableData<float>()[i] = samples[i] / 32768.0f;

        auto results = session.Run(Ort::RunOptions(), in.data(), inputs.data(), in.size(), out.data(), out.size());
        std::move(results.begin() + 1, results.end(), inputs.begin() + 1);
        const size_t size = results[0].GetTensorTypeAndShapeInfo().GetElementCount();
        for (size_t i = 0; i < size; i++) std::printf("%.7g ", results[0].GetTensorData<float>()[i]);
        std::puts("");
        std::fflush(stdout);
    }
}

int main(int argc, char** argv) {
    if (argc != 3 || std::atoi(argv[2]) < 1) {
        std::fputs("usage: stream MODEL.onnx SAMPLES_PER_CHUNK < AUDIO.raw\n", stderr);
        return 2;
    }
    try {
        stream(argv[1], std::atoi(argv[2]));
    } catch (const Ort::Exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
