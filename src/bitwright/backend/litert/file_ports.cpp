#include "bitwright/backend/litert/file_ports.h"

#include <algorithm>
#include <set>

#include "bitwright/backend/litert/layout.h"
#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/plan/weights.h"

namespace bitwright::litert {
namespace {

/// A comparison gives the model of a file the ports of its twin.
std::vector<bool> moved_ports(const std::vector<Port>& own, const std::vector<tflite::FilePort>& in_file) {
  std::vector<bool> moved;
  for (std::size_t i = 0; i < own.size(); ++i) {
    const Shape shape = own[i].type.fixed_shape().value_or(Shape{});
    moved.push_back(shape.size() == 4 && shape != in_file.at(i).shape);
  }
  return moved;
}

/// A runner knows the ports by their names, which a stripped file lacks.
bool are_named(const std::vector<tflite::FilePort>& ports) {
  std::set<std::string> names{""};
  return std::ranges::all_of(ports, [&](const tflite::FilePort& port) { return names.insert(port.name).second; });
}

Port declared(Model& file, const tflite::FilePort& port) {
  const ValueType type{port.type, transformed(port.shape, [](std::int64_t size) { return Dim{size}; })};
  return {port.name, file.add_value(GraphId::main, port.name, type), type};
}

}  // namespace

FilePorts::FilePorts(const Model& model, const Runtime& runtime) : inputs_(model.inputs()), outputs_(model.outputs()) {
  file_.source.tflite = model.source.tflite;
  if (file_.source.is_tflite()) summary_ = tflite::summarize(file_.source.tflite.view);
  if (file_.source.is_tflite() && summary_.outputs.size() == outputs_.size() && are_named(summary_.inputs) &&
      are_named(summary_.outputs)) {
    written_ = {{}, moved_ports(inputs_, summary_.inputs), moved_ports(outputs_, summary_.outputs)};
  } else {
    written_ = write(model, runtime);
    file_.source.tflite = Bytes::adopt(std::exchange(written_.bytes, {}));
    summary_ = tflite::summarize(file_.source.tflite.view);
  }
  for (const tflite::FilePort& port : summary_.inputs) file_.add_input(GraphId::main, declared(file_, port));
  for (const tflite::FilePort& port : summary_.outputs) file_.add_output(GraphId::main, declared(file_, port));
}

std::vector<Feeds> FilePorts::runs_for(const Feeds& feeds) const {
  std::vector<std::vector<Tensor>> parts;
  std::size_t count = 1;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const tflite::FilePort& port = summary_.inputs[i];
    Tensor tensor = feeds.at(inputs_[i].name);
    if (written_.moved_inputs[i]) tensor = transposed(tensor, channels_last());
    tensor = port.encoding && is_float(tensor.type()) ? encode(tensor, *port.encoding) : convert(tensor, port.type);
    const std::int64_t rows = tensor.shape() == port.shape || tensor.rank() == 0 ? 1 : tensor.shape()[0];
    parts.push_back(transformed(std::views::iota(std::int64_t{0}, rows),
                                [&](std::int64_t row) { return rows == 1 ? tensor : tensor.rows(row, row + 1); }));
    if (rows == 0 || parts.back()[0].shape() != port.shape)
      fail("its '{}' is {}, and the TFLite file takes {}; give samples of one shape", inputs_[i].name,
           to_string(tensor.shape()), to_string(port.shape));
    count = std::max(count, parts.back().size());
  }
  std::vector<Feeds> runs(count);
  for (std::size_t row = 0; row < count; ++row) {
    for (std::size_t i = 0; i < parts.size(); ++i) runs[row][summary_.inputs[i].name] = parts[i][row % parts[i].size()];
  }
  if (const auto start = feeds.find(stream_start_key); start != feeds.end()) runs[0].insert(*start);
  return runs;
}

std::vector<Tensor> FilePorts::outputs_of(const std::vector<std::vector<Tensor>>& runs) const {
  std::vector<Tensor> outputs;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const std::vector<Tensor> parts = transformed(runs, [&](const auto& run) { return run[i]; });
    Tensor tensor = parts.size() == 1 || parts[0].rank() == 0 ? parts[0] : concatenated(parts);
    if (written_.moved_outputs[i]) tensor = transposed(tensor, inverse(channels_last()));
    const ElemType type = outputs_[i].type.elem == ElemType::undefined ? tensor.type() : outputs_[i].type.elem;
    if (const auto& encoding = summary_.outputs[i].encoding; encoding && is_float(type))
      tensor = decode(tensor, *encoding);
    outputs.push_back(convert(tensor, type));
  }
  return outputs;
}

Feeds FilePorts::blank_feeds() const {
  Feeds feeds;
  for (const tflite::FilePort& port : summary_.inputs)
    feeds[port.name] = {port.type, port.shape, Bytes::adopt(std::string(byte_count(port.type, port.shape), '\0'))};
  return feeds;
}

}  // namespace bitwright::litert
