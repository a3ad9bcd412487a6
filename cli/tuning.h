/// The options of `tune`, from their text.
#pragma once

#include "arguments.h"
#include "bitwright/tune.h"

namespace bitwright::cli {

/// All but the recipe. Throws `Error` naming the option.
TuneOptions tune_options(const Arguments& arguments);

/// The one that is named, or else one beside the output. Empty if that is a device or a pipe.
Path checkpoint_of(const Arguments& arguments);

}  // namespace bitwright::cli
