/// Noticing that many samples are cut from a few sources, such as windows of a few pictures.
#pragma once

#include "bitwright/data/dataset.h"

namespace bitwright {

/// Returns the source of each batch, counted from 0, if the inputs fall into a few tight clusters. Returns none if
/// they are varied.
std::vector<std::size_t> sources_of(const Samples& samples);

}  // namespace bitwright
