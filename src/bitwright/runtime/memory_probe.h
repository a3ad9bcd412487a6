/// Measuring what a model adds to a process. That takes a fresh one, since this one reuses what it has freed.
#pragma once

#include "bitwright/runtime/context.h"

namespace bitwright {

/// Returns the resident bytes that loading and running the model add. It starts the `bitwright` program that is
/// installed beside the library, and returns nothing if that is missing or fails.
std::optional<std::uint64_t> resident_bytes(const Model& model, std::span<const Feeds> runs, const Context& context);

/// That program gets this flag and a folder, and calls the function.
constexpr std::string_view memory_probe_flag = "--memory-probe";
void run_memory_probe(const Path& folder);

}  // namespace bitwright
