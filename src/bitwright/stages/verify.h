/// The stages that run a lowered candidate, and fill in its verdict.
#pragma once

#include "bitwright/stages/build.h"

namespace bitwright {

/// Has the ONNX checker look at the candidate, and the back end load the bytes that would be saved.
const JudgedModel& load_candidate(const Job& job, Candidate& candidate);

/// These two measure it against float, unless the target is simulated or that has been done.
void measure_speed(const Job& job, Candidate& candidate);
void measure_memory(const Job& job, Candidate& candidate);
/// Scores it on the samples that may choose between candidates.
Quality evaluate_candidate(const Job& job, Candidate& candidate);

/// Makes each attention one kernel, if the target has such a kernel and that measures faster.
void try_fused_attention(const Job& job, Candidate& candidate);

/// Scores it on the samples that were kept for the verdict. One that `was_chosen` owes its form to the others.
void measure_quality(const Job& job, Candidate& candidate, bool was_chosen);
/// Measures its quality, its speed and its memory, if the job has samples for that.
void verify_candidate(const Job& job, Candidate& candidate, bool was_chosen);

}  // namespace bitwright
