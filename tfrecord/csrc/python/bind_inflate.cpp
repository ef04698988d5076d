#include "../inflate.h"
#include "view.h"

namespace tfr {
namespace {

using namespace nb::literals;

Span span_of(const View<const u8>& view) { return {view.data(), view.data() + view.size()}; }

Inflate::Step run(Inflate& inflate, nb::handle input, u8* out, size_t room, bool stop_between_blocks) {
  const View<const u8> bytes(input);
  const WithoutGil released;
  return inflate.run(span_of(bytes), out, room, stop_between_blocks);
}

nb::tuple inflate_new(Inflate& inflate, nb::handle input, size_t max_size, bool stop_between_blocks) {
  nb::object content = nb::steal(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(max_size)));
  if (!content) throw nb::python_error();
  const auto step = run(inflate, input, reinterpret_cast<u8*>(PyBytes_AS_STRING(content.ptr())), max_size,
                        stop_between_blocks);
  PyObject* bytes = content.release().ptr();
  if (_PyBytes_Resize(&bytes, static_cast<Py_ssize_t>(step.produced)) != 0) throw nb::python_error();
  return nb::make_tuple(static_cast<int>(step.state), step.consumed, nb::steal(bytes));
}

nb::tuple inflate_into(Inflate& inflate, nb::handle input, nb::handle output) {
  const View<u8> out(output);
  const auto step = run(inflate, input, out.data(), out.size(), false);
  return nb::make_tuple(static_cast<int>(step.state), step.consumed, step.produced);
}

void resume(Inflate& inflate, u32 bits, u8 last_byte, nb::handle window) {
  require(bits < 8, "a byte has eight bits");
  inflate.resume(bits, last_byte, span_of(View<const u8>(window)));
}

nb::bytes deflate_new(nb::handle content, int bits, nb::handle window) {
  const View<const u8> content_bytes(content), window_bytes(window);
  std::string deflated;
  {
    const WithoutGil released;
    deflated =
        deflate_all(span_of(content_bytes), static_cast<Inflate::Wrapper>(bits), span_of(window_bytes));
  }
  return nb::bytes(deflated.data(), deflated.size());
}

}  // namespace

void bind_inflate(nb::module_& module) {
  module.def("zlib_version", [] { return zlibVersion(); });
  module.def("deflate", deflate_new, "content"_a, "window_bits"_a, "window"_a = nb::bytes(""));

  nb::class_<Inflate>(module, "Inflate")
      .def("__init__",
           [](Inflate* self, int bits) { new (self) Inflate(static_cast<Inflate::Wrapper>(bits)); })
      .def("copy", [](const Inflate& self) { return new Inflate(self); })
      .def("reset", [](Inflate& self, int bits) { self.reset(static_cast<Inflate::Wrapper>(bits)); })
      .def("resume", resume, "bits"_a, "last_byte"_a, "window"_a)
      .def("inflate", inflate_new, "input"_a, "max_size"_a, "stop_between_blocks"_a = false)
      .def("inflate_into", inflate_into, "input"_a, "output"_a)
      .def("window",
           [](const Inflate& self) {
             const std::string window = self.window();
             return nb::bytes(window.data(), window.size());
           })
      .def("unread_bits", &Inflate::unread_bits)
      .def("error", &Inflate::error);
}

}  // namespace tfr
