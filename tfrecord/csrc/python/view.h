// Python buffers as typed arrays. The buffer protocol needs no numpy, which `index` and `validate` never
// load.
#pragma once

#include <nanobind/nanobind.h>

#include <stdexcept>
#include <type_traits>

#include "gil.h"

namespace tfr {

namespace nb = nanobind;

// Holds a contiguous buffer, writable unless T is const. Create and destroy it with the GIL held.
template <class T>
class View {
 public:
  explicit View(nb::handle object) {
    const int flags = PyBUF_C_CONTIGUOUS | (std::is_const_v<T> ? 0 : PyBUF_WRITABLE);
    if (PyObject_GetBuffer(object.ptr(), &buffer_, flags) != 0) throw nb::python_error();
    if (sizeof(T) > 1 && buffer_.itemsize != sizeof(T)) {
      PyBuffer_Release(&buffer_);
      throw nb::type_error("an array has the wrong item size");
    }
  }
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View() { PyBuffer_Release(&buffer_); }

  T* data() const { return static_cast<T*>(buffer_.buf); }
  size_t size() const { return static_cast<size_t>(buffer_.len) / sizeof(T); }
  T& operator[](size_t i) const { return data()[i]; }

 private:
  Py_buffer buffer_;
};

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

void bind_scan(nb::module_& module);
void bind_strings(nb::module_& module);
void bind_files(nb::module_& module);
void bind_inflate(nb::module_& module);
void bind_ids(nb::module_& module);
void bind_keys(nb::module_& module);
void bind_large(nb::module_& module);
void bind_batches(nb::module_& module);
void bind_pieces(nb::module_& module);
void bind_write(nb::module_& module);

}  // namespace tfr
