/// Runs passes until none has more to do.
#pragma once

#include <span>

#include "bitwright/rewrite/pass.h"

namespace bitwright {

/// Repeats the passes, in order, until a whole round changes nothing; then runs those that only edit records. `plan` is
/// the model's, or empty. The values that remain keep their names, and the nodes their origins. Throws `Error`, naming
/// the passes that still fire, if the graph does not settle; and for a refined plan, unless the passes only edit
/// records.
RewriteLog rewrite(Model& model, Plan& plan, std::span<const Pass> passes, const Target& target, const Runtime& runtime,
                   const RewriteSettings& settings = {});

}  // namespace bitwright
