#include "bitwright/runtime/parcel.h"

#include <algorithm>

#include "bitwright/core/build_info.h"

namespace bitwright {
namespace {

/// Smaller ones go into the header.
constexpr std::size_t least_part_bytes = 4096;
/// Each task in flight has a thread of the job waiting for it.
constexpr int most_tasks_at_once = 512;

std::string versions(const Runtime& runtime) {
  return fmt::format("Bitwright {} with ONNX Runtime {}", version(), runtime.version());
}

}  // namespace

nlohmann::json Packer::add(Bytes bytes) {
  const std::string_view view = bytes.view;
  if (view.size() < least_part_bytes) return nlohmann::json::binary({view.begin(), view.end()});
  const std::pair memory{view.data(), view.size()};
  if (setup_ && setup_->positions_.contains(memory)) return {{"setup", setup_->positions_.at(memory)}};
  const auto [position, is_new] = positions_.try_emplace(memory, parts_.size() + 1);
  if (is_new) parts_.push_back(std::move(bytes));
  return position->second;
}

nlohmann::json Packer::add(const Tensor& tensor) {
  const nlohmann::json content = tensor.type() == ElemType::string
                                     ? nlohmann::json(std::vector(tensor.strings().begin(), tensor.strings().end()))
                                     : add(Bytes{std::make_shared<Tensor>(tensor), tensor.bytes()});
  return {{"type", tensor.type()}, {"shape", tensor.shape()}, {"content", content}};
}

nlohmann::json Packer::add(const Loadable& model) {
  nlohmann::json weights = nlohmann::json::object();
  for (const auto& [name, tensor] : model.weights) weights[name] = add(tensor);
  return {{"proto", add(model.proto)}, {"weights", weights}, {"outputs", model.outputs}, {"name", model.name}};
}

Parcel Packer::seal(const nlohmann::json& header) const {
  std::string cbor;
  nlohmann::json::to_cbor(header, cbor);
  Parcel parcel{Bytes::adopt(std::move(cbor))};
  parcel.insert(parcel.end(), parts_.begin(), parts_.end());
  return parcel;
}

Unpacker::Unpacker(Parcel parcel, const Unpacker* setup)
    : parcel_(std::move(parcel)), setup_(setup), header_(nlohmann::json::from_cbor(parcel_.at(0).view)) {}

Bytes Unpacker::bytes(const nlohmann::json& entry) const {
  if (entry.is_binary()) return Bytes::adopt({entry.get_binary().begin(), entry.get_binary().end()});
  return entry.is_object() ? setup_->bytes(entry.at("setup")) : parcel_.at(entry.get<std::size_t>());
}

Tensor Unpacker::tensor(const nlohmann::json& entry) const {
  const auto type = entry.at("type").get<ElemType>();
  if (type == ElemType::undefined) return {};
  const auto shape = entry.at("shape").get<Shape>();
  const nlohmann::json& content = entry.at("content");
  return type == ElemType::string ? Tensor(shape, content.get<std::vector<std::string>>())
                                  : Tensor(type, shape, bytes(content));
}

Loadable Unpacker::model(const nlohmann::json& entry) const {
  Loadable model{.proto = bytes(entry.at("proto")), .outputs = entry.at("outputs"), .name = entry.at("name")};
  for (const auto& [name, weight] : entry.at("weights").items()) model.weights.push_back({name, tensor(weight)});
  return model;
}

WorkerPool::WorkerPool(const Context& context, std::string_view service, Packer setup, nlohmann::json header)
    : engine_(*context.engine), width_(std::clamp(engine_.width(), 1, most_tasks_at_once)), setup_(std::move(setup)) {
  const RuntimeOptions options = context.runtime.on_host().options();
  std::vector<std::string> custom_ops;
  for (const Path& library : options.custom_ops) custom_ops.push_back(std::filesystem::absolute(library));
  header.update({{"service", service},
                 {"versions", versions(context.runtime)},
                 {"provider", options.provider},
                 {"custom_ops", custom_ops},
                 {"simulates", options.simulates}});
  shared_setup_ = engine_.share(setup_.seal(header));
}

Unpacker WorkerPool::run(const Parcel& task, std::span<const Engine::Shared> data) const {
  Unpacker answer(engine_.run(shared_setup_, data, task));
  if (answer.header().contains("error")) throw Error(answer["error"].get<std::string>());
  return answer;
}

Context worker_context(const Unpacker& setup, const Path& library) {
  const auto custom_ops = setup["custom_ops"].get<std::vector<std::string>>();
  const Runtime runtime({library, setup["provider"], {custom_ops.begin(), custom_ops.end()}, setup["simulates"]});
  if (const auto wanted = setup["versions"].get<std::string>(); wanted != versions(runtime))
    fail("a worker has {}, and the job has {}; install the same on every machine", versions(runtime), wanted);
  return {.runtime = runtime, .threads = 1};
}

Parcel refusal(const Error& error) { return Packer().seal({{"error", error.what()}}); }

}  // namespace bitwright
