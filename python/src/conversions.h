/// Values on their way between Python and the library. All of these need the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <string_view>

#include "bitwright/core/error.h"
#include "bitwright/data/memory.h"

namespace bitwright::python {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// Names in a model need not be UTF-8.
nb::str to_python(std::string_view text);

inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Calls `make` without the GIL, and returns its text as bytes.
template <class Make>
nb::bytes bytes_from(const Make& make) {
  const std::string content = [&] {
    const nb::gil_scoped_release release;
    return make();
  }();
  return nb::bytes(content.data(), content.size());
}

/// Shares the memory of an array of bytes.
Bytes bytes_of(nb::handle array);

/// These convert to and from the package's `Packed`. Packing copies; unpacking shares the array's memory.
nb::tuple pack(const Tensor& tensor);
Tensor unpack(nb::handle packed);
Arrays unpack_all(nb::handle named);

}  // namespace bitwright::python
