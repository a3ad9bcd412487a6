/// The far end of an `Engine`.
#pragma once

#include "bitwright/core/files.h"
#include "bitwright/runtime/engine.h"

namespace bitwright {

/// Loads what a setup holds, on the ONNX Runtime in `runtime`. Keep the service for every task that names that setup.
/// Bad input becomes part of the answers, so that the job reports it.
Service start_service(const Parcel& setup, const Path& runtime);

}  // namespace bitwright
