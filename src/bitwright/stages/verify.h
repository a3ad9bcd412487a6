/// The stages that run a lowered candidate, and fill in its verdict.
#pragma once

#include "bitwright/stages/build.h"

namespace bitwright {

/// Has the ONNX checker look at the candidate, and the back end load the bytes that would be saved.
const Executable& load_candidate(const Job& job, Candidate& candidate);

/// Times it against float, unless the target is simulated or that has been done.
void measure_speed(const Job& job, Candidate& candidate);

/// Makes each attention one kernel, if the target has such a kernel and that measures faster.
void try_fused_attention(const Job& job, Candidate& candidate);

/// Measures its quality and its speed, if the job has samples for that.
void verify_candidate(const Job& job, Candidate& candidate);
/// Measures only its quality.
void measure_quality(const Job& job, Candidate& candidate);

}  // namespace bitwright
