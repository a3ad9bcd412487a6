/// `bitwright backends`: the runtimes that results can be judged on.
#pragma once

#include "bitwright/report/results.h"

namespace bitwright {

/// Says of each whether it is installed. It loads only ONNX Runtime.
BackendList list_backends(const RuntimeOptions& options = {});

}  // namespace bitwright
