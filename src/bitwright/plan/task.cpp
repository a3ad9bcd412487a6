#include "bitwright/plan/task.h"

#include <array>

#include "bitwright/core/text.h"

namespace bitwright {
namespace {

constexpr auto task_names = std::to_array<std::string_view>(
    {"classes", "binary", "detections", "mask", "embedding", "ctc", "tokens", "signal", "state", "ignore"});

}  // namespace

std::string to_string(TaskKind kind) { return std::string(task_names.at(static_cast<std::size_t>(kind))); }

TaskKind parse_task(std::string_view name) { return static_cast<TaskKind>(position_of(name, task_names, "task")); }

}  // namespace bitwright
