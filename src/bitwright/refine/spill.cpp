#include "bitwright/refine/spill.h"

#include <fstream>

#include "bitwright/core/error.h"
#include "bitwright/core/files.h"

namespace bitwright {

void spill(std::span<Tensor* const> tensors) {
  const TemporaryFolder folder;
  const Path path = folder.path() / "tensors";
  std::ofstream file(path, std::ios::binary);
  for (const Tensor* tensor : tensors) file << tensor->bytes();
  if (!file.flush()) refuse_full_temporary_folder("what does not fit in --memory-budget");
  const Bytes mapped = map_file(path);
  std::size_t offset = 0;
  for (Tensor* tensor : tensors) {
    const std::size_t size = tensor->bytes().size();
    *tensor = {tensor->type(), tensor->shape(), {mapped.owner, mapped.view.substr(offset, size)}};
    offset += size;
  }
}

}  // namespace bitwright
