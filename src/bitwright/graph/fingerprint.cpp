#include "bitwright/graph/fingerprint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "bitwright/graph/names.h"

namespace bitwright {
namespace {

class Hasher {
 public:
  explicit Hasher(const Model& model) : model_(model) {}

  std::uint64_t hash() const { return hash_; }

  void add(GraphId graph) {
    for (const Port& port : model_[graph].inputs) add(port.value);
    for (const NodeId id : model_.nodes_of(graph)) {
      const Node& node = model_[id];
      add(fmt::format("{}:{} {} {}", node.domain, node.op, node.inputs.size(), node.outputs.size()));
      add(node.inputs);
      add(node.outputs);
      for (const auto& [name, attribute] : node.attributes) {
        add(name);
        std::visit([this](const auto& content) { this->add(content); }, attribute);
      }
    }
    for (const Port& port : model_[graph].outputs) add(port.value);
  }

 private:
  void add(std::string_view bytes) { hash_ = hash_of(bytes, hash_); }
  void add(std::int64_t number) { add(fmt::to_string(number)); }
  void add(float number) { add(fmt::format("{:a}", number)); }
  void add(const OpaqueAttribute& attribute) { add(attribute.bytes); }

  template <class T>
  void add(const std::vector<T>& items) {
    for (const T& item : items) add(item);
  }

  void add(const Tensor& tensor) {
    add(static_cast<std::int64_t>(tensor.type()));
    add(tensor.shape());
    add(tensor.bytes());
    for (const std::string& text : tensor.strings()) add(text);
  }

  void add(ValueId id) {
    add(id == ValueId::none ? std::string() : model_[id].name);
    if (const Tensor* constant = model_.constant(id)) add(*constant);
  }

  const Model& model_;
  std::uint64_t hash_ = 0;
};

}  // namespace

std::uint64_t hash_of(std::string_view bytes, std::uint64_t seed) { return XXH64(bytes.data(), bytes.size(), seed); }

std::string fingerprint(const Model& model) {
  Hasher hasher(model);
  hasher.add(GraphId::main);
  return fmt::format("{:016x}", hasher.hash());
}

Model as_new_model(Model model, std::string name) {
  settle_names(model);
  model.restart_origins();
  model.source.name = std::move(name);
  model.source.bytes = 0;
  model.source.tflite = {};
  model.source.fingerprint = fingerprint(model);
  return model;
}

}  // namespace bitwright
