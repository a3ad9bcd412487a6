/// Letting an engine's workers read the samples themselves, where they see the same files.
#pragma once

#include <memory>

#include "bitwright/core/json.h"
#include "bitwright/data/dataset.h"

namespace bitwright {

/// Returns what a worker needs to open a dataset that has an origin.
nlohmann::json describe_files(const Dataset& data);
/// Returns null unless this machine has those very files, by their names, sizes and times.
std::unique_ptr<Dataset> open_same_files(const nlohmann::json& described);

}  // namespace bitwright
