/// How a checkpoint stores the figures of a trial.
#pragma once

#include "bitwright/search/trials.h"

namespace bitwright {

void to_json(nlohmann::json& stored, const Figures& figures);
void from_json(const nlohmann::json& stored, Figures& figures);

/// Names need not be valid UTF-8, so they are not stored. This puts them back, and what follows from the tasks.
void restore_names(Quality& quality, const Tasks& tasks);

}  // namespace bitwright
