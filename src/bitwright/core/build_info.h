/// Facts fixed when the library was built.
#pragma once

#include <string_view>

namespace bitwright {

std::string_view version();

/// The folder of the ONNX Runtime that the build installed; empty if it installed none.
std::string_view built_with_runtime_folder();
/// The Python that the build installed its packages for; empty if it installed none.
std::string_view built_with_python();

}  // namespace bitwright
