// Makes C++ functions callable from Python through its stable ABI, so that one build serves every Python and torch.
//
// They are not registered with torch's dispatcher: it gives up the GIL for every call and for every tensor that dies,
// and at a thousand clips a second those hand-overs cost the training loop more than the work does.
#pragma once

// torch asks for the ABI of Python 3.10, which has no buffers.
#undef Py_LIMITED_API
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <tuple>
#include <typeinfo>
#include <utility>
#include <variant>
#include <vector>

namespace torchvid::binding {

struct PythonError {};  // Python's own error is already set

inline PyObject* checked(PyObject* object) { return object ? object : throw PythonError(); }

using Reference = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

// A C++ object that Python owns, in a capsule. Both modules may pass it to their functions.
template <typename T>
using Handle = std::shared_ptr<T>;

// Reads a call's arguments: integers, enums, handles, buffers as spans of records, and sequences as vectors or tuples.
class Arguments {
 public:
  template <typename T>
  T read(PyObject* object) {
    return read(object, std::type_identity<T>());
  }

  void release() {
    for (auto& buffer : buffers_) PyBuffer_Release(buffer.get());
  }

  size_t input_size = 0;  // of the plain bytes read so far

 private:
  template <typename T>
  T read(PyObject* object, std::type_identity<T>) {
    const long long value = PyLong_AsLongLong(object);
    if (value == -1 && PyErr_Occurred()) throw PythonError();
    return static_cast<T>(value);
  }

  template <typename T>
  Handle<T> read(PyObject* object, std::type_identity<Handle<T>>) {
    const void* handle = PyCapsule_GetPointer(object, typeid(T).name());
    return handle ? *static_cast<const Handle<T>*>(handle) : throw PythonError();
  }

  template <typename Record>
  std::span<Record> read(PyObject* object, std::type_identity<std::span<Record>>) {
    auto view = std::make_unique<Py_buffer>();
    const int access = std::is_const_v<Record> ? PyBUF_SIMPLE : PyBUF_WRITABLE;
    if (PyObject_GetBuffer(object, view.get(), access) != 0) throw PythonError();
    const Py_buffer& buffer = *buffers_.emplace_back(std::move(view));
    if (buffer.len % sizeof(Record) != 0) throw std::invalid_argument("expected whole records");
    if (sizeof(Record) == 1) input_size += buffer.len;
    return {static_cast<Record*>(buffer.buf), buffer.len / sizeof(Record)};
  }

  template <typename T>
  std::vector<T> read(PyObject* object, std::type_identity<std::vector<T>>) {
    const Py_ssize_t size = PySequence_Size(object);
    if (size < 0) throw PythonError();
    std::vector<T> values;
    for (Py_ssize_t i = 0; i < size; ++i) values.push_back(item<T>(object, i));
    return values;
  }

  template <typename... T>
  std::tuple<T...> read(PyObject* object, std::type_identity<std::tuple<T...>>) {
    if (PySequence_Size(object) != sizeof...(T)) throw std::invalid_argument("wrong number of values");
    return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return std::tuple<T...>{item<T>(object, kIndex)...};
    }(std::index_sequence_for<T...>());
  }

  template <typename T>
  T item(PyObject* sequence, Py_ssize_t index) {
    return read<T>(Reference(checked(PySequence_GetItem(sequence, index)), Py_DecRef).get());
  }

  std::vector<std::unique_ptr<Py_buffer>> buffers_;
};

// A vector that Python takes over, as an object with the buffer protocol.
struct Array {
  template <typename Record>
  explicit Array(std::vector<Record> values) {
    const auto held = std::make_shared<std::vector<Record>>(std::move(values));
    owner = held, data = held->data(), size = held->size() * sizeof(Record);
  }

  std::shared_ptr<void> owner;
  void* data;
  Py_ssize_t size;
};

struct ArrayObject {
  PyObject head;
  Array array;

  static int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    const Array& array = reinterpret_cast<ArrayObject*>(self)->array;
    return PyBuffer_FillInfo(view, self, array.data ? array.data : self, array.size, 0, flags);
  }

  static void destroy(PyObject* self) {
    reinterpret_cast<ArrayObject*>(self)->array.~Array();
    Py_DecRef(reinterpret_cast<PyObject*>(Py_TYPE(self)));
    PyObject_Free(self);
  }

  static PyTypeObject* type() {
    static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                                  {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                                  {0, nullptr}};
    static PyType_Spec spec{"torchvid.Array", sizeof(ArrayObject), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    static PyObject* made = checked(PyType_FromSpec(&spec));
    return reinterpret_cast<PyTypeObject*>(made);
  }
};

// Builds a result. Vectors become lists, and nothing becomes None.
struct Result {
  static PyObject* from(std::monostate) { return Py_NewRef(Py_None); }
  static PyObject* from(int64_t value) { return checked(PyLong_FromLongLong(value)); }
  static PyObject* from(const std::string& text) { return checked(PyUnicode_FromString(text.c_str())); }

  static PyObject* from(const std::vector<uint8_t>& bytes) {
    return checked(PyBytes_FromStringAndSize(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  }

  static PyObject* from(const Array& array) {
    PyObject* object = checked(PyType_GenericAlloc(ArrayObject::type(), 0));
    new (&reinterpret_cast<ArrayObject*>(object)->array) Array(array);
    return object;
  }

  template <typename T>
  static PyObject* from(const Handle<T>& handle) {
    const auto destroy = [](PyObject* capsule) {
      delete static_cast<Handle<T>*>(PyCapsule_GetPointer(capsule, typeid(T).name()));
    };
    return checked(PyCapsule_New(new Handle<T>(handle), typeid(T).name(), destroy));
  }

  template <typename T>
  static PyObject* from(const std::optional<T>& value) {
    return value ? from(*value) : from(std::monostate());
  }

  template <typename T>
  static PyObject* from(const std::vector<T>& values) {
    Reference list(checked(PyList_New(values.size())), Py_DecRef);
    for (size_t i = 0; i < values.size(); ++i) PyList_SetItem(list.get(), i, from(values[i]));
    return list.release();
  }

  template <typename... T>
  static PyObject* from(const std::tuple<T...>& values) {
    Reference tuple(checked(PyTuple_New(sizeof...(T))), Py_DecRef);
    Py_ssize_t index = 0;
    std::apply([&](const T&... value) { (PyTuple_SetItem(tuple.get(), index++, from(value)), ...); }, values);
    return tuple.release();
  }
};

// A record of int64 fields, for a named tuple on the Python side.
template <typename Record>
std::vector<int64_t> fields_of(const Record& record) {
  const auto* first = reinterpret_cast<const int64_t*>(&record);
  return {first, first + sizeof(Record) / sizeof(int64_t)};
}

inline void set_python_error(std::exception_ptr failure) try {
  std::rethrow_exception(failure);
} catch (const PythonError&) {
} catch (const std::bad_alloc&) {
  PyErr_NoMemory();
} catch (const std::exception& error) {
  PyErr_SetString(PyExc_RuntimeError, error.what());
}

enum class Gil { kHold, kRelease, kBySize };

// Parsing this much takes less time than getting the GIL back does.
inline constexpr size_t kBriefInputSize = 128 << 10;

template <Gil kGil, typename Returned, typename... Parameters>
PyObject* call(Returned (*function)(Parameters...), PyObject* objects) {
  constexpr bool kIsVoid = std::is_void_v<Returned>;
  Arguments arguments;
  std::exception_ptr failure;
  const auto attempt = [&](auto step) {
    try {
      if (!failure) step();
    } catch (...) {
      failure = std::current_exception();
    }
  };
  std::optional<std::tuple<std::decay_t<Parameters>...>> values;
  std::optional<std::conditional_t<kIsVoid, std::monostate, Returned>> returned;
  PyObject* result = nullptr;
  attempt([&] { values = arguments.read<std::tuple<std::decay_t<Parameters>...>>(objects); });
  // Python may end a thread as it takes the GIL back, by unwinding it, so that happens outside any handler.
  const bool releases = kGil == Gil::kRelease || (kGil == Gil::kBySize && arguments.input_size > kBriefInputSize);
  PyThreadState* thread = releases ? PyEval_SaveThread() : nullptr;
  attempt([&] {
    if constexpr (kIsVoid) {
      std::apply(function, std::move(*values)), returned.emplace();
    } else {
      returned.emplace(std::apply(function, std::move(*values)));
    }
  });
  if (thread) PyEval_RestoreThread(thread);
  attempt([&] { result = Result::from(*returned); });
  arguments.release();
  if (failure) set_python_error(failure);
  return result;
}

template <auto kFunction, Gil kGil>
constexpr PyMethodDef method(const char* name) {
  return {name, [](PyObject*, PyObject* objects) { return call<kGil>(kFunction, objects); }, METH_VARARGS, nullptr};
}

}  // namespace torchvid::binding
