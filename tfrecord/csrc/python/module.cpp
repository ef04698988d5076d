// tfrecord._native. The types and meanings of what it exports are in tfrecord/_native.pyi.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdlib>
#include <optional>
#include <system_error>

#include "../backend.h"
#include "../subset.h"
#include "view.h"

namespace tfr {
namespace {

using namespace nb::literals;

std::vector<std::string> backend_names() {
  std::vector<std::string> names;
  for (const Backend& each : backends()) names.emplace_back(each.name);
  return names;
}

void use_backend(const std::string& name) {
  if (select_backend(name)) return;
  std::string message = "TFRECORD_BACKEND: this processor cannot run '" + name + "'; choose from";
  for (const std::string& each : backend_names()) message += " " + each;
  throw std::invalid_argument(message);
}

u32 checksum(nb::handle data, u32 crc) {
  const View<const u8> bytes(data);
  std::optional<WithoutGil> released;
  if (bytes.size() >= 1 << 16) released.emplace();
  return crc32c(bytes.data(), bytes.size(), crc);
}

void permute(nb::handle array, u64 size, u64 key) {
  const View<u64> positions(array);
  std::optional<WithoutGil> released;
  if (positions.size() >= 1024) released.emplace();  // getting it back would take longer
  require(std::all_of(positions.data(), positions.data() + positions.size(),
                      [=](u64 each) { return each < size; }),
          "a position is outside the permutation");
  Permutation(size, key).apply(positions.data(), positions.size());
}

void choose_members(nb::handle array, u64 size, u64 count, u64 key, bool complement) {
  const View<u64> positions(array);
  if (positions.size() == 0) return;
  require(size != 0 && count <= size, "a subset is larger than its set");
  Subset subset(size, count, key, complement);
  for (size_t i = 0; i < positions.size(); ++i) {
    require(positions[i] < subset.count(), "a position is outside the subset");
    positions[i] = subset(positions[i]);
  }
}

// Lends a block's memory through the buffer protocol, and gives the block back when the last view has died.
// A finalizer in Python would cost ten times as much, and could swallow a Ctrl-C.
struct PooledBlock {
  PooledBlock(nb::object lent, nb::object on_death) : block(lent), give_back(on_death), bytes(lent) {}
  ~PooledBlock() {
    const nb::error_scope pending;
    Py_XDECREF(PyObject_CallOneArg(give_back.ptr(), block.ptr()));
  }

  static int lend(PyObject* self, Py_buffer* view, int flags) {
    const View<u8>& bytes = nb::inst_ptr<PooledBlock>(self)->bytes;
    return PyBuffer_FillInfo(view, self, bytes.data(), static_cast<Py_ssize_t>(bytes.size()), 0, flags);
  }

  const nb::object block, give_back;
  const View<u8> bytes;
};

void translate_system_error(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), error.what()).ptr());
  }
}

}  // namespace
}  // namespace tfr

NB_MODULE(_native, module) {
  using namespace tfr;
  nb::set_leak_warnings(false);  // whatever a daemon thread or a traceback holds at exit is no leak
  nb::register_exception_translator(translate_system_error);
  if (const char* name = std::getenv("TFRECORD_BACKEND"); name && *name) use_backend(name);

  module.def("backends", backend_names);
  module.def("backend", [] { return backend.name; });
  module.def("use_backend", use_backend, "name"_a);
  module.def("crc32c", checksum, "data"_a, "crc"_a = 0);
  module.def(
      "masked_crc32c", [](nb::handle data, u32 crc) { return mask_crc(checksum(data, crc)); }, "data"_a,
      "crc"_a = 0);
  module.def("permute", permute, "positions"_a, "size"_a, "key"_a);
  module.def("choose_members", choose_members, "positions"_a, "size"_a, "count"_a, "key"_a, "complement"_a);
  const PyType_Slot lending[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(PooledBlock::lend)}, {}};
  nb::class_<PooledBlock>(module, "PooledBlock", nb::type_slots(lending))
      .def(nb::init<nb::object, nb::object>());
  bind_files(module);
  bind_inflate(module);
  bind_scan(module);
  bind_strings(module);
  bind_ids(module);
  bind_keys(module);
  bind_large(module);
  bind_batches(module);
  bind_pieces(module);
  bind_write(module);
}
