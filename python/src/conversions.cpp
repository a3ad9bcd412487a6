#include "conversions.h"

#include <nanobind/ndarray.h>

#include "bitwright/core/convert.h"

namespace bitwright::python {

nb::str to_python(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
  if (!decoded) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

Bytes bytes_of(nb::handle array) {
  // An ndarray takes the GIL itself when it is dropped, so any thread may hold the last copy.
  using Memory = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  const auto memory = std::make_shared<Memory>(nb::cast<Memory>(array));
  return {memory, {reinterpret_cast<const char*>(memory->data()), memory->size()}};
}

nb::tuple pack(const Tensor& tensor) {
  if (tensor.type() == ElemType::string) {
    nb::list strings;
    for (const std::string& text : tensor.strings()) strings.append(nb::bytes(text.data(), text.size()));
    return nb::make_tuple("string", tensor.shape(), strings);
  }
  // NumPy has no bfloat16.
  const Tensor plain = tensor.type() == ElemType::bfloat16 ? convert(tensor, ElemType::float32) : tensor;
  return nb::make_tuple(to_string(plain.type()), plain.shape(),
                        nb::bytearray(plain.bytes().data(), plain.bytes().size()));
}

Tensor unpack(nb::handle packed) {
  auto [type, shape, content] = nb::cast<std::tuple<std::string, Shape, nb::object>>(packed);
  if (type == "string") {
    std::vector<std::string> strings;
    for (const nb::handle item : content) strings.emplace_back(view_of(nb::cast<nb::bytes>(item)));
    return {std::move(shape), std::move(strings)};
  }
  return {find_elem_type(type).value_or(ElemType::undefined), std::move(shape), bytes_of(content)};
}

Arrays unpack_all(nb::handle named) {
  Arrays arrays;
  for (const nb::handle entry : named) arrays[nb::cast<std::string>(entry[0])] = unpack(entry[1]);
  return arrays;
}

}  // namespace bitwright::python
