#include "bitwright/observe/callbacks.h"

#include <algorithm>
#include <exception>

#include "bitwright/core/error.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/observe/observers.h"
#include "bitwright/onnx/check.h"

namespace bitwright {
namespace {

std::optional<Tensor> ask(const ValueCallback& callback, const std::string& name, const Tensor& borrowed) {
  auto replacement = callback(name, {borrowed.type(), borrowed.shape(), Bytes::adopt(std::string(borrowed.bytes()))});
  if (replacement && (replacement->type() != borrowed.type() || replacement->shape() != borrowed.shape())) {
    fail("the callback returned {} for '{}', which is {}; return nothing, or that type and shape",
         to_string(ValueType::of(*replacement)), name, to_string(ValueType::of(borrowed)));
  }
  return replacement;
}

void expose(Model& model, const ObservedValue& observed) {
  const Value& value = model[observed.value];
  if (value.scope != GraphId::main || value.producer == NodeId::none) return;
  if (std::ranges::count(model.outputs(), value.name, &Port::name) == 0)
    model.add_output(GraphId::main, {value.name, observed.value, value.type});
}

}  // namespace

void observe(const Model& model, const BatchStream& batches, const ValueCallback& on_value, const Context& context,
             const OutputsCallback& on_outputs) {
  const std::vector<ObservedValue> values = float_values(model, context.monitor());
  Model tapped = model;
  insert_taps(tapped, values);
  // The runtime would keep only an exception's text.
  std::exception_ptr thrown;
  const auto editor = [&](std::size_t tap, const Tensor& tensor) {
    try {
      return ask(on_value, values.at(tap).key, tensor);
    } catch (...) {
      thrown = std::current_exception();
      throw Cancelled();
    }
  };
  const Session session = context.open(tapped, {.optimize = false, .editor = editor});
  const auto run = [&](const Batch& batch) {
    try {
      return within(batch.source, [&] { return run_on_samples(session, batch.inputs); });
    } catch (const std::exception&) {
      if (thrown) std::rethrow_exception(thrown);
      throw;
    }
  };
  std::size_t done = 0;
  while (const std::optional<Batch> batch = batches.next()) {
    context.monitor().progress("observing", done++, batches.size);
    const std::vector<Tensor> outputs = run(*batch);
    if (on_outputs) on_outputs(outputs);
  }
  context.monitor().progress("observing", done, done);
}

void observe(const Model& model, Dataset& data, const ValueCallback& on_value, const Context& context,
             const OutputsCallback& on_outputs) {
  observe(model, Samples::all_of(data).stream(), on_value, context, on_outputs);
}

Model with_observers(const Model& model, const ObserverOptions& options, Monitor& monitor) {
  const Node& prototype = options.prototype;
  if (prototype.domain.empty() && !is_standard_operator(prototype.op, model.opset())) {
    fail("the prototype's operator '{}' is not in opset {}; give a custom one its domain", prototype.op, model.opset());
  }
  const std::vector<ObservedValue> values = float_values(model, monitor);
  Model observed = model;
  observed.opsets.emplace(prototype.domain, options.opset);
  insert_observers(observed, values, [&](std::size_t position) {
    Node observer{.op = prototype.op, .attributes = prototype.attributes, .domain = prototype.domain};
    if (!prototype.domain.empty() && !options.name_attribute.empty())
      observer.attributes[options.name_attribute] = values[position].key;
    return observer;
  });
  if (options.as_outputs) std::ranges::for_each(values, [&](const ObservedValue& value) { expose(observed, value); });
  return as_new_model(std::move(observed), "the observed model");
}

}  // namespace bitwright
