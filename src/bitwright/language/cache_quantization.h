/// A key-value cache in 8 bits, which GroupQueryAttention reads and writes itself.
#pragma once

#include "bitwright/language/sequences.h"

namespace bitwright {

/// For each cache, by its usual name, this has a scale for each channel of each head.
using CacheScales = std::map<std::string, std::vector<float>>;

/// Throws `Error` unless the model's caches go straight into GroupQueryAttention, and come straight out.
void require_quantizable_cache(const Model& model, const Architecture& architecture);
CacheScales calibrate_caches(const Generator& reference, std::span<const Sequence> sequences, const Context& context);
/// The model then takes and gives its caches as int8.
void quantize_caches(Model& model, const Architecture& architecture, const CacheScales& scales);

}  // namespace bitwright
