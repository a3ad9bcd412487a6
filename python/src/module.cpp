#include "bindings.h"

namespace bitwright::python {
namespace {

void set_python_error(bool bad_input, const char* message) {
  const nb::object error =
      nb::module_::import_("bitwright._messages").attr("exception_for")(bad_input, to_python(message));
  PyErr_SetObject(error.type().ptr(), error.ptr());
}

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    set_python_error(true, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_SetString(PyExc_MemoryError, "out of memory; use fewer `threads`, or smaller batches");
  } catch (const std::exception& error) {
    set_python_error(false, error.what());
  }
}

}  // namespace
}  // namespace bitwright::python

NB_MODULE(_core, module) {
  using namespace bitwright::python;
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(translate);
  module.def("version", [] { return to_python(bitwright::version()); });
  bind_context(module);
  bind_engine(module);
  bind_stored_objects(module);
  bind_model(module);
  auto settings = bind_settings(module);
  bind_rewrites(module, settings);
  bind_samples(module);
  bind_jobs(module);
  bind_numeric(module, settings);
  bind_tuning(module, settings);
  bind_language_models(module, settings);
}
