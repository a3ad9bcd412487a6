/// What a model's outputs are for, which decides the metrics that judge them; see docs/tasks.md.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace bitwright {

enum class TaskKind : std::uint8_t { classes, binary, detections, mask, embedding, ctc, tokens, signal, state, ignore };

std::string to_string(TaskKind kind);
/// Throws `Error` listing the choices.
TaskKind parse_task(std::string_view name);

/// These override what is inferred, by the name of the output. The empty name stands for all others but states.
using TaskChoices = std::map<std::string, TaskKind>;

}  // namespace bitwright
