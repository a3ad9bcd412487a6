#include "bitwright/runtime/context.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/core/platform.h"

namespace bitwright {

int Context::workers() const {
  constexpr int most_by_default = 8;
  return threads > 0 ? threads : std::clamp(usable_cores(), 1, most_by_default);
}

Session Context::open(const Model& model, const SessionOptions& options) const {
  return open(Loadable::of(model, runtime, options), options);
}

Session Context::open(const Loadable& model, SessionOptions options) const {
  options.stop = stop;
  options.borrows_weights |= borrows_weights;
  try {
    return {runtime, model, options};
  } catch (const Error& error) {
    fail(
        "{}: ONNX Runtime {} cannot load it ({}); name a newer runtime with --runtime, give its custom operators with "
        "--custom-ops, or export it again",
        model.name, runtime.version(), error.what());
  }
}

Context context_for(const Target& target, const Context& context) {
  Context chosen = context;
  // ONNX Runtime's fusions are not those of another back end.
  if (!runs_on(target.hardware) || target.backend != default_backend) chosen.runtime = context.runtime.simulating();
  return chosen;
}

std::vector<Tensor> run_on_samples(const Session& session, const Feeds& feeds) {
  try {
    return session.run(feeds);
  } catch (const Error& error) {
    fail("the model fails on this sample ({}); check its shapes and values", error.what());
  }
}

}  // namespace bitwright
