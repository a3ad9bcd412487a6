/// Execution providers, built in or plug-in. Only this folder may include it.
#pragma once

#include "bitwright/runtime/api.h"

namespace bitwright {

/// Returns "qnn" for "QNNExecutionProvider".
std::string short_provider_name(const std::string& name);
std::vector<std::string> built_in_provider_names(const RuntimeLibrary& library);

/// Loads the provider's plug-in if it has one, and writes its short name and its library into `options`. Throws `Error`
/// if there is no such provider.
Provider find_provider(const RuntimeLibrary& library, RuntimeOptions& options);

void append_provider(const RuntimeLibrary& library, OrtSessionOptions* options, const Provider& provider);

/// Returns the nodes that the session runs on the CPU provider, if the runtime tells.
std::optional<std::vector<Fallback>> fallbacks_of(const RuntimeLibrary& library, const OrtSession* session);

}  // namespace bitwright
