#include "bitwright/demo.h"

#include <fstream>

#include "bitwright/core/embedded.h"
#include "bitwright/core/error.h"
#include "bitwright/onnx/load.h"
#include "bitwright/quantize.h"

namespace bitwright {

QuantizeResult demo(const Context& context) {
  const EmbeddedFiles files = demo_files();
  const TemporaryFolder folder;
  const Path samples = folder.path() / "samples.npz";
  if (!(std::ofstream(samples, std::ios::binary) << files.at("samples.npz")).flush())
    refuse_full_temporary_folder("the samples");
  const Model model = parse_model(files.at("model.onnx"), context.monitor());
  const auto data = open_dataset(samples, model, {}, context.monitor());
  return quantize(model, {.data = data.get()}, {}, context);
}

}  // namespace bitwright
