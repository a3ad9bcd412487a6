/// Telling one model from another.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "bitwright/graph/model.h"

namespace bitwright {

/// A hash of the operators, their wiring, the names of values and the weights. Metadata, and where the weights are
/// stored, do not count. Stored files carry it, so it must never change for a given model.
std::string fingerprint(const Model& model);

/// Of any bytes, after those that gave `seed`.
std::uint64_t hash_of(std::string_view bytes, std::uint64_t seed = 0);

/// Makes what a job has made a model in its own right: the statistics, plans and file of the one that it came from no
/// longer stand for it. Saving still spares that one's files.
[[nodiscard]] Model as_new_model(Model model, std::string name);

}  // namespace bitwright
