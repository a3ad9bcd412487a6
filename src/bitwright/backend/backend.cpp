#include "bitwright/backend/backend.h"

#include <map>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"

namespace bitwright {
namespace {

std::map<std::string, BackendFactory>& backend_factories() {
  static std::map<std::string, BackendFactory> factories;
  return factories;
}

}  // namespace

bool register_backend(std::string_view name, BackendFactory factory) noexcept {
  return backend_factories().emplace(name, factory).second;
}

std::unique_ptr<Backend> backend_for(const Target& target, const Context& context) {
  std::vector<std::string> names;
  for (const auto& [name, factory] : backend_factories()) {
    if (name == target.backend) return factory(context_for(target, context));
    names.push_back(name);
  }
  fail("the target '{}' has the backend '{}'; use one of {}", target.name, target.backend, quoted_list(names));
}

}  // namespace bitwright
