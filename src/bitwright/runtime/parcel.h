/// What goes into a parcel: a CBOR header, then the large tensors that it speaks of, which are not copied.
#pragma once

#include <map>
#include <string_view>
#include <utility>

#include "bitwright/core/json.h"
#include "bitwright/runtime/context.h"
#include "bitwright/runtime/engine.h"

namespace bitwright {

class Packer {
 public:
  Packer() = default;
  /// Memory that `setup` holds is named, and not sent again.
  explicit Packer(const Packer* setup) : setup_(setup) {}

  /// These return what stands for the thing in a header.
  nlohmann::json add(Bytes bytes);
  nlohmann::json add(const Tensor& tensor);
  nlohmann::json add(const Loadable& model);

  Parcel seal(const nlohmann::json& header) const;

 private:
  const Packer* setup_ = nullptr;
  std::vector<Bytes> parts_;
  std::map<std::pair<const char*, std::size_t>, std::size_t> positions_;
};

class Unpacker {
 public:
  explicit Unpacker(Parcel parcel, const Unpacker* setup = nullptr);

  const nlohmann::json& header() const { return header_; }
  const nlohmann::json& operator[](std::string_view field) const { return header_.at(field); }
  Bytes bytes(const nlohmann::json& entry) const;
  Tensor tensor(const nlohmann::json& entry) const;
  Loadable model(const nlohmann::json& entry) const;

 private:
  Parcel parcel_;
  const Unpacker* setup_;
  nlohmann::json header_;
};

/// It gives the workers of the context's engine one setup. `service` is a name that `start_service` knows.
class WorkerPool {
 public:
  WorkerPool(const Context& context, std::string_view service, Packer setup, nlohmann::json header);

  int width() const { return width_; }
  Packer packer() const { return Packer(&setup_); }
  Engine::Shared share(const Parcel& data) const { return engine_.share(data); }
  /// Throws the `Error` that the worker met, if it met one.
  Unpacker run(const Parcel& task, std::span<const Engine::Shared> data = {}) const;

 private:
  Engine& engine_;
  int width_;
  Packer setup_;
  Engine::Shared shared_setup_;
};

/// Returns the job's context on a worker. Throws `Error` if the versions there differ from the job's.
Context worker_context(const Unpacker& setup, const Path& library);

/// Returns the answer that makes `WorkerPool::run` throw it.
Parcel refusal(const Error& error);

}  // namespace bitwright
