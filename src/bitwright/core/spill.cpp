#include "bitwright/core/spill.h"

#include <array>
#include <fstream>

#include "bitwright/core/error.h"

namespace bitwright {

SpilledTensors::SpilledTensors(std::span<const Tensor> tensors, Path file) : file_(std::move(file)) {
  std::ofstream stream(file_, std::ios::binary);
  for (const Tensor& tensor : tensors) {
    types_.emplace_back(tensor.type(), tensor.shape());
    // The padding keeps the next one aligned for any type.
    stream << tensor.bytes() << std::string(-tensor.bytes().size() % sizeof(double), '\0');
  }
  if (!stream.flush()) refuse_full_temporary_folder("what does not fit in --memory-budget");
}

std::vector<Tensor> SpilledTensors::map() const {
  const Bytes mapped = map_file(file_);
  std::vector<Tensor> tensors;
  for (std::size_t offset = 0; const auto& [type, shape] : types_) {
    const std::size_t size = byte_count(type, shape);
    tensors.emplace_back(type, shape, Bytes{mapped.owner, mapped.view.substr(offset, size)});
    offset += size + -size % sizeof(double);
  }
  return tensors;
}

std::uint64_t SpilledTensors::remove() const {
  std::error_code ignored;
  std::filesystem::remove(file_, ignored);
  std::uint64_t bytes = 0;
  for (const auto& [type, shape] : types_) bytes += byte_count(type, shape);
  return bytes;
}

void spill(std::span<Tensor* const> tensors) {
  const TemporaryFolder folder;
  auto copies = transformed(tensors, [](const Tensor* tensor) { return *tensor; });
  copies = SpilledTensors(copies, folder.path() / "tensors").map();
  for (std::size_t i = 0; i < copies.size(); ++i) *tensors[i] = copies[i];
}

Tensor spilled_if_large(Tensor tensor) {
  if (tensor.bytes().size() > std::size_t{1} << 20) spill(std::array{&tensor});
  return tensor;
}

}  // namespace bitwright
