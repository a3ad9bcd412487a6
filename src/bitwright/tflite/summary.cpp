#include "bitwright/tflite/summary.h"

#include <algorithm>

#include "bitwright/tflite/file.h"

namespace bitwright::tflite {
namespace {

/// Returns the bytes that are live while each operator runs.
Ints live_bytes(const schema::SubGraphT& graph) {
  const std::size_t count = graph.operators.size();
  std::map<int, std::pair<std::size_t, std::size_t>> lives;
  for (const int input : graph.inputs) lives[input] = {0, 0};
  for (std::size_t step = 0; step < count; ++step) {
    for (const int input : graph.operators[step]->inputs) {
      if (lives.contains(input)) lives[input].second = std::max(lives[input].second, step);
      if (input >= 0 && graph.tensors[input]->is_variable) lives[input] = {0, count - 1};
    }
    for (const int output : graph.operators[step]->outputs) lives[output] = {step, step};
  }
  for (const int output : graph.outputs) {
    if (lives.contains(output)) lives[output].second = count - 1;
  }
  Ints live(count + 1);
  for (const auto& [index, life] : lives) {
    const schema::TensorT& tensor = *graph.tensors[index];
    const auto bytes = static_cast<std::int64_t>(byte_count(elem_type(tensor.type), shape_of(tensor)));
    live[life.first] += bytes;
    live[life.second + 1] -= bytes;
  }
  for (std::size_t step = 1; step < count; ++step) live[step] += live[step - 1];
  live.pop_back();
  return live;
}

}  // namespace

Summary summarize(std::string_view file) {
  const File tables = unpack(file);
  const schema::SubGraphT& graph = *tables.subgraphs[0];
  const auto port = [&](int index) {
    const schema::TensorT& tensor = *graph.tensors[index];
    return FilePort{tensor.name, elem_type(tensor.type), shape_of(tensor), encoding_of(tensor)};
  };
  Summary summary{transformed(graph.inputs, port), transformed(graph.outputs, port)};
  for (const auto& op : graph.operators) {
    const std::string name = name_of(*tables.operator_codes[op->opcode_index]);
    if (std::ranges::count(summary.operators, name) == 0) summary.operators.push_back(name);
    for (const int output : op->outputs) summary.writers[graph.tensors[output]->name] = name;
  }
  summary.tensor_count = graph.tensors.size();
  for (const auto& tensor : graph.tensors)
    summary.scale_count += tensor->quantization ? tensor->quantization->scale.size() : 0;
  if (graph.operators.empty()) return summary;
  const Ints live = live_bytes(graph);
  const auto peak = std::ranges::max_element(live);
  const schema::OperatorT& op = *graph.operators[peak - live.begin()];
  summary.peak_bytes = *peak;
  summary.peak_tensor = graph.tensors[op.outputs[0]]->name;
  return summary;
}

}  // namespace bitwright::tflite
