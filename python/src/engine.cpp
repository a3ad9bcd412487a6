#include <nanobind/ndarray.h>

#include "bindings.h"

namespace bitwright::python {
namespace {

/// A list of arrays of bytes. Neither way copies.
nb::list to_arrays(const Parcel& parcel) {
  nb::list arrays;
  for (const Bytes& part : parcel) {
    const nb::capsule owner(new Bytes(part), [](void* kept) noexcept { delete static_cast<Bytes*>(kept); });
    arrays.append(nb::ndarray<nb::numpy, const std::uint8_t, nb::ndim<1>>(part.view.data(), {part.view.size()}, owner));
  }
  return arrays;
}

Parcel to_parcel(nb::handle arrays) {
  Parcel parcel;
  for (const nb::handle array : arrays) parcel.push_back(bytes_of(array));
  return parcel;
}

/// Borrows an object of the package's, which has the same three methods.
class PythonEngine final : public Engine {
 public:
  explicit PythonEngine(nb::handle carrier) : carrier_(carrier) {}

  int width() override {
    const nb::gil_scoped_acquire acquire;
    return nb::cast<int>(carrier_.attr("width")());
  }

  Shared share(const Parcel& parcel) override {
    const nb::gil_scoped_acquire acquire;
    return {carrier_.attr("share")(to_arrays(parcel)).release().ptr(), [](PyObject* reference) {
              const nb::gil_scoped_acquire reacquire;
              nb::handle(reference).dec_ref();
            }};
  }

  Parcel run(const Shared& setup, std::span<const Shared> data, const Parcel& task) override {
    const nb::gil_scoped_acquire acquire;
    nb::list references;
    for (const Shared& each : data) references.append(reference_of(each));
    return to_parcel(carrier_.attr("run")(reference_of(setup), references, to_arrays(task)));
  }

 private:
  static nb::handle reference_of(const Shared& shared) { return static_cast<PyObject*>(shared.get()); }

  nb::handle carrier_;
};

struct Worker {
  Service service;
};

nb::list answer(const Worker& worker, nb::handle data, nb::handle task) {
  std::vector<Parcel> parcels;
  for (const nb::handle each : data) parcels.push_back(to_parcel(each));
  const Parcel asked = to_parcel(task);
  const Parcel answered = [&] {
    const nb::gil_scoped_release release;
    return worker.service(parcels, asked);
  }();
  return to_arrays(answered);
}

}  // namespace

void bind_engine(nb::module_& module) {
  nb::class_<PythonEngine>(module, "Engine").def(nb::init<nb::handle>(), nb::keep_alive<1, 2>());
  module.def(
      "set_engine", [](Context& context, PythonEngine& engine) { context.engine = &engine; }, nb::keep_alive<1, 2>());
  nb::class_<Worker>(module, "Worker")
      .def("__init__", [](Worker* self, nb::handle setup,
                          const Path& runtime) { new (self) Worker{start_service(to_parcel(setup), runtime)}; })
      .def("answer", answer);
}

}  // namespace bitwright::python
