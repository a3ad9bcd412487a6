/// Finding what each output of a model is for.
#pragma once

#include <functional>

#include "bitwright/backend/backend.h"
#include "bitwright/measure/tasks.h"

namespace bitwright {

/// It loads the float model so that it gives a tensor for each of these tasks.
using FloatLoader = std::function<std::shared_ptr<const Executable>(const Tasks&)>;

/// Throws `Error` for a choice that names no output.
void check_task_choices(const TaskChoices& choices, const Model& model);

/// Runs the float model on a few of the samples. The monitor hears of outputs that are judged by another tensor.
Tasks infer_tasks(const Model& model, const TaskChoices& choices, StateNames states, const Samples& samples,
                  const FloatLoader& load, const Context& context);

/// Holds the labels against the float model's decisions, and returns true if accuracy can be measured. Throws `Error`
/// for labels that the user gave, and that cannot be right. Unless a sample `runs_alone`, decisions that are no better
/// than chance prove nothing.
bool check_labels(const Tasks& tasks, Dataset& data, const Executable& reference, bool runs_alone,
                  const Context& context);

}  // namespace bitwright
