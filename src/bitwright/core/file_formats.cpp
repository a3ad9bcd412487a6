#include "bitwright/core/file_formats.h"

#include <algorithm>
#include <array>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"

namespace bitwright {
namespace {

struct NamedFormat {
  std::string_view name;
  /// The usual one comes first.
  std::string_view extensions;
};

/// In the order of `FileFormat`. JSON is also YAML and text, and a config that is named so is written as JSON.
constexpr auto own_formats = std::to_array<NamedFormat>({
    {"ONNX", ".onnx .pb"},
    {"JSON", ".json .plan .yaml .yml .txt"},
    {"YAML", ".yaml .yml .json .txt"},
    {"HTML", ".html .htm"},
    {"NumPy's .npz", ".npz"},
    {"TensorFlow Lite", ".tflite .lite"},
    {"a C header", ".h .hpp"},
});

constexpr auto known_formats = std::to_array<NamedFormat>({
    {"ONNX", ".onnx"},
    {"ONNX's text form", ".onnxtxt .onnxtext .onnxjson .textproto .txtpb .prototxt .pbtxt"},
    {"ONNX Runtime's own format", ".ort"},
    {"TensorFlow Lite", ".tflite .lite .litertlm"},
    {"C or C++", ".h .hpp .c .cc .cpp"},
    {"TensorFlow", ".pb .h5 .hdf5 .keras"},
    {"llama.cpp", ".gguf .ggml"},
    {"TensorRT", ".engine .plan .trt"},
    {"PyTorch", ".pt .pth .pt2 .pte .ptl .torchscript .ckpt"},
    {"safetensors", ".safetensors"},
    {"OpenVINO", ".xml .blob"},
    {"Core ML", ".mlmodel .mlpackage .mlmodelc"},
    {"another runtime", ".dlc .rknn .hef .om .mnn .ncnn .param .kmodel .nb .nnef .caffemodel .pdmodel .xmodel"},
    {"NumPy", ".npz .npy"},
    {"a pickle", ".pkl .pickle .joblib"},
    {"JSON", ".json"},
    {"YAML", ".yaml .yml"},
    {"TOML", ".toml"},
    {"text", ".txt .md"},
    {"a table", ".csv .tsv .xls .xlsx .parquet .mat"},
    {"a page", ".html .htm"},
    {"a document or a picture", ".pdf .docx .png .jpg .jpeg .svg"},
    {"an archive", ".zip .gz .tgz .tar .xz .bz2 .zst .7z"},
});

bool is_named_for(const NamedFormat& format, const Path& path) {
  return std::ranges::count(split(format.extensions, ' '), lower_case(path.extension().string())) > 0;
}

}  // namespace

FileFormat model_format_of(const Path& path) {
  for (const FileFormat format : {FileFormat::tflite, FileFormat::header}) {
    if (is_named_for(own_formats.at(static_cast<std::size_t>(format)), path)) return format;
  }
  return FileFormat::onnx;
}

void require_name_for(FileFormat format, const Path& path) {
  const auto is_named = [&](const NamedFormat& each) { return is_named_for(each, path); };
  const NamedFormat& own = own_formats.at(static_cast<std::size_t>(format));
  const auto* other = std::ranges::find_if(known_formats, is_named);
  if (is_named(own) || other == known_formats.end()) return;
  fail("'{}' is named for {}, and this output is {}; name it '{}'", path.string(), other->name, own.name,
       Path(path).replace_extension(split(own.extensions, ' ')[0]).string());
}

}  // namespace bitwright
