/// The parts of the page that need no script. This header is private to its folder.
#pragma once

#include "bitwright/report/json_parts.h"

namespace bitwright {

/// Returns the page's tables as plain HTML. `data` is the page's JSON, from which its script draws them anew.
std::string static_tables(const json_parts::Json& data);

/// Returns the worst samples as the float model and the other have them, side by side.
std::string sample_figures(const Diagnosis& diagnosis);

}  // namespace bitwright
