#include "readers.h"

#include "bitwright/bitwright.h"
#include "bitwright/data/source.h"
#include "bitwright/observe/ranges.h"
#include "bitwright/quant/import.h"
#include "bitwright/search/checkpoint.h"

namespace bitwright {
namespace {

Path file_with(std::string_view bytes) {
  static const TemporaryFolder folder;
  const Path file = folder.path() / "input";
  write_file(file, bytes);
  return file;
}

/// The one that the stored plans are of.
const Model& planned_model() {
  static const Model model = load_model(Path(BITWRIGHT_STORED) / "model.onnx");
  return model;
}

void read_npy(std::string_view bytes) { open_npy(file_with(bytes)).whole(); }

void read_npz(std::string_view bytes) {
  for (const StoredArray& array : open_npz(file_with(bytes))) array.whole();
}

void read_statistics(std::string_view bytes) {
  Statistics statistics = parse_statistics(bytes);
  for (const auto& [name, tensor] : statistics.tensors) {
    for (const Calibrator calibrator : {Calibrator::minmax, Calibrator::percentile, Calibrator::mse})
      choose_encoding(choose_range(tensor, calibrator, default_percentile, 256), {});
  }
  statistics.merge(parse_statistics(serialize(statistics)));
}

void read_plan(std::string_view bytes) {
  const PortablePlan plan = parse_plan(bytes);
  serialize(plan);
  serialize(lower_model(planned_model(), plan));
}

void read_checkpoint(std::string_view bytes) {
  Checkpoint checkpoint(file_with(bytes), {}, "", false);
  checkpoint.remember("key", [] { return 1.0; });
}

void read_encodings(std::string_view bytes) { serialize(parse_encodings(bytes)); }

void read_model(std::string_view bytes) {
  Model model = parse_model(bytes);
  serialize(model);
  const Plan plan = import_quantization(model);
  if (!plan.kernels.empty()) serialize(lower(model, plan).model);
}

}  // namespace

const std::map<std::string, std::function<void(std::string_view)>>& file_readers() {
  static const std::map<std::string, std::function<void(std::string_view)>> readers{{"npy", read_npy},
                                                                                    {"npz", read_npz},
                                                                                    {"statistics", read_statistics},
                                                                                    {"plan", read_plan},
                                                                                    {"checkpoint", read_checkpoint},
                                                                                    {"encodings", read_encodings},
                                                                                    {"model", read_model},
                                                                                    {"tflite", read_model}};
  return readers;
}

}  // namespace bitwright
