#include "bitwright/core/build_info.h"

namespace bitwright {

std::string_view version() { return BITWRIGHT_VERSION; }

std::string_view built_with_runtime_folder() { return BITWRIGHT_RUNTIME_FOLDER; }

std::string_view built_with_python() { return BITWRIGHT_INTERPRETER; }

}  // namespace bitwright
