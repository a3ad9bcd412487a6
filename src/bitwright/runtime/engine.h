/// Running a job's tasks in other processes, which may be on other machines.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "bitwright/core/tensor.h"

namespace bitwright {

/// A message between a job and a worker. An engine carries its parts as they are, each aligned as `new` would.
using Parcel = std::vector<Bytes>;

/// What a worker makes of a setup, by `start_service`: it answers each task, given the data that the task named.
using Service = std::function<Parcel(std::span<const Parcel> data, const Parcel& task)>;

/// Carries parcels to workers and back. Any thread may call it.
class Engine {
 public:
  /// Stands for a parcel that workers can fetch, for as long as a copy lives.
  using Shared = std::shared_ptr<void>;

  virtual ~Engine() = default;

  /// How many tasks it takes at once to keep the workers busy.
  virtual int width() = 0;
  virtual Shared share(const Parcel& parcel) = 0;
  /// Waits for a worker's answer. Tasks have no side effects, so one that is lost may be run again.
  virtual Parcel run(const Shared& setup, std::span<const Shared> data, const Parcel& task) = 0;
};

}  // namespace bitwright
