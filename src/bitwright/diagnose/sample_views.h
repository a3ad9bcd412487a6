/// Showing the worst samples as their task has them.
#pragma once

#include "bitwright/diagnose/diagnosis.h"
#include "bitwright/measure/evaluator.h"

namespace bitwright {

/// `quality` is that of `other` on the `samples`.
void add_sample_views(Diagnosis& diagnosis, Evaluator& evaluator, const JudgedModel& other, const Samples& samples,
                      const Quality& quality);

}  // namespace bitwright
