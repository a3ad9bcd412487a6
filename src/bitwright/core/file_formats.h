/// What a file's name says of its format.
#pragma once

#include "bitwright/core/files.h"

namespace bitwright {

/// The formats that Bitwright writes. Statistics, plans and encodings are JSON, and configs are YAML.
enum class FileFormat : std::uint8_t { onnx, json, yaml, html, npz, tflite, header };

/// Throws `Error` if the extension of `path` stands for another format. An extension that stands for none is fine.
void require_name_for(FileFormat format, const Path& path);

/// Returns the format in which a model of that name is written.
FileFormat model_format_of(const Path& path);

}  // namespace bitwright
