/// A model that OpenVINO has compiled for one thread of the CPU.
#pragma once

#include <mutex>

#include "bitwright/backend/backend.h"
#include "bitwright/backend/openvino/library.h"

namespace bitwright::openvino {

/// Failures throw `Error` with OpenVINO's message. Calls wait for each other.
class CompiledModel {
 public:
  CompiledModel(const Library& library, const Model& model, bool profiles);

  std::vector<Tensor> run(const Feeds& feeds) const;
  double time(const Feeds& feeds) const;

  struct Kernel : KernelRun {
    bool is_float = false;
  };
  /// Returns the kernels that are left after its fusions, with their mean times if it profiles.
  std::vector<Kernel> kernels() const;

 private:
  /// Returns the seconds that it took.
  double infer(const Feeds& feeds) const;

  const Library& library_;
  std::size_t output_count_;
  /// OpenVINO drops the inputs that nothing reads.
  std::set<std::string> read_inputs_;
  Handle compiled_{nullptr, nullptr};
  Handle request_{nullptr, nullptr};
  mutable std::mutex mutex_;
  /// The request points into these, and an output may be one of them.
  mutable Feeds feeds_;
};

}  // namespace bitwright::openvino
