// Makes C++ functions callable from Python through its stable ABI, so that one build serves every Python and torch.
// They are not registered with torch's dispatcher, which would tie the build to it, and give up the GIL at each call.
#pragma once

// torch asks for the ABI of Python 3.10, which has no buffers.
#undef Py_LIMITED_API
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include <array>
#include <cstdint>
#include <exception>
#include <map>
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

#include "failure.h"
#include "storage/file.h"

namespace torchvid::binding {

struct PythonError {};  // Python's own error is already set

inline PyObject* checked(PyObject* object) { return object ? object : throw PythonError(); }

inline PyObject* pointer_to(const Object& object) {
  return object.held ? static_cast<PyObject*>(object.held.get()) : Py_None;
}

using Reference = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

// A C++ object that Python shares, in a capsule, or None. Both modules may pass it to their functions.
template <typename T>
using Handle = std::shared_ptr<T>;

// A struct that crosses as a tuple specialises this, with a function `of` that ties its fields.
template <typename T>
struct Fields;

template <typename T>
concept Record = requires(T record) { Fields<T>::of(record); };

#define TORCHVID_RECORD(Type, ...)  \
  template <>                       \
  struct binding::Fields<Type> {    \
    static auto of(auto& record) {  \
      auto& [__VA_ARGS__] = record; \
      return std::tie(__VA_ARGS__); \
    }                               \
  }

// References that native code has let go of, perhaps without the GIL. They wait in a list until a job or an errand ends
// or a capsule is freed. Releasing them at every call would run finalizers often, and Python loses a Ctrl-C in those.
class Dropped {
 public:
  static Object hold(PyObject* object) {
    return {std::shared_ptr<void>(Py_NewRef(object), [node = new Node{object}](void*) {
      for (node->next = newest_; !newest_.compare_exchange_weak(node->next, node);) {
      }
    })};
  }

  static void release() {
    for (Node* node = newest_ ? newest_.exchange(nullptr) : nullptr; node; delete std::exchange(node, node->next)) {
      Py_DecRef(node->object);
    }
  }

 private:
  struct Node {
    PyObject* object;
    Node* next = nullptr;
  };

  static inline std::atomic<Node*> newest_ = nullptr;
};

// Reads a call's arguments. A span points into a buffer, and is valid for the call.
class Arguments {
 public:
  template <typename T>
  T read(PyObject* object) {
    T value{};
    fill(value, object);
    return value;
  }

  void release() {
    for (auto& buffer : buffers_) PyBuffer_Release(buffer.get());
  }

 private:
  template <typename T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  void fill(T& value, PyObject* object) {
    const long long number = std::is_same_v<T, bool> ? PyObject_IsTrue(object) : PyLong_AsLongLong(object);
    if (number == -1 && PyErr_Occurred()) throw PythonError();
    value = static_cast<T>(number);
  }

  void fill(double& value, PyObject* object) {
    if ((value = PyFloat_AsDouble(object)) == -1 && PyErr_Occurred()) throw PythonError();
  }

  // From bytes, or from text that is encoded as a file's name. Text that cannot be encoded gives an empty string.
  void fill(std::string& text, PyObject* object) {
    if (!PyUnicode_Check(object)) return assign(text, object);
    const Reference encoded(PyUnicode_EncodeFSDefault(object), Py_DecRef);
    encoded ? assign(text, encoded.get()) : PyErr_Clear();
  }

  void fill(Buffer& bytes, PyObject* object) { assign(bytes, object); }
  void fill(Object& value, PyObject* object) { value = Dropped::hold(object); }

  // It holds a memoryview of its own, so the bytes stay valid even if Python releases the one that it passed.
  void fill(HeldBytes& held, PyObject* object) {
    const Reference view(checked(PyMemoryView_FromObject(object)), Py_DecRef);
    held = {read<Bytes>(view.get()), Dropped::hold(view.get())};
  }

  template <typename T>
  void fill(Handle<T>& handle, PyObject* object) {
    if (object == Py_None) return;
    const void* pointer = PyCapsule_GetPointer(object, typeid(T).name());
    handle = pointer ? *static_cast<const Handle<T>*>(pointer) : throw PythonError();
  }

  template <typename T>
  void fill(std::optional<T>& value, PyObject* object) {
    if (object != Py_None) value = read<T>(object);
  }

  template <typename T>
  void fill(std::span<const T>& span, PyObject* object) {
    auto view = std::make_unique<Py_buffer>();
    if (PyObject_GetBuffer(object, view.get(), PyBUF_SIMPLE) != 0) throw PythonError();
    const Py_buffer& buffer = *buffers_.emplace_back(std::move(view));
    if (buffer.len % sizeof(T) != 0) throw std::invalid_argument("expected whole records");
    span = {static_cast<const T*>(buffer.buf), buffer.len / sizeof(T)};
  }

  template <typename T>
  void fill(std::vector<T>& values, PyObject* object) {
    const Py_ssize_t size = PySequence_Size(object);
    values.resize(size < 0 ? throw PythonError() : size);
    for (Py_ssize_t i = 0; i < size; ++i) fill_item(values[i], object, i);
  }

  template <typename T>
    requires requires { std::tuple_size<std::remove_cvref_t<T>>::value; }
  void fill(T&& values, PyObject* object) {
    const Py_ssize_t size = PySequence_Size(object);
    if (size < 0) throw PythonError();
    if (size != std::tuple_size_v<std::remove_cvref_t<T>>) throw std::invalid_argument("wrong number of values");
    Py_ssize_t index = 0;
    std::apply([&](auto&... value) { (fill_item(value, object, index++), ...); }, values);
  }

  template <Record T>
  void fill(T& record, PyObject* object) {
    fill(Fields<T>::of(record), object);
  }

  template <typename T>
  void fill_item(T& value, PyObject* sequence, Py_ssize_t index) {
    fill(value, Reference(checked(PySequence_GetItem(sequence, index)), Py_DecRef).get());
  }

  void assign(auto& container, PyObject* object) {
    const Bytes bytes = read<Bytes>(object);
    container.assign(bytes.begin(), bytes.end());
  }

  std::vector<std::unique_ptr<Py_buffer>> buffers_;
};

// A vector that Python shares, as an object with the buffer protocol.
struct Array {
  template <typename T>
  Array(std::shared_ptr<const void> owner, const std::vector<T>& values)
      : owner(std::move(owner)), data(const_cast<T*>(values.data())), size(values.size() * sizeof(T)) {}

  std::shared_ptr<const void> owner;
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

// Builds a result. Vectors become lists, records become tuples, and nothing becomes None.
struct Result {
  static PyObject* from(std::monostate) { return Py_NewRef(Py_None); }
  static PyObject* from(bool value) { return PyBool_FromLong(value); }
  static PyObject* from(double value) { return checked(PyFloat_FromDouble(value)); }
  static PyObject* from(const Object& object) { return Py_NewRef(pointer_to(object)); }

  template <typename T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  static PyObject* from(T value) {
    return checked(PyLong_FromLongLong(static_cast<long long>(value)));
  }

  static PyObject* from(const std::string& text) {
    return checked(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
  }

  static PyObject* from(const Buffer& bytes) {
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
      Dropped::release();
    };
    return handle ? checked(PyCapsule_New(new Handle<T>(handle), typeid(T).name(), destroy)) : from(std::monostate());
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

  template <typename T>
  static PyObject* from(const std::map<std::string, T>& values) {
    Reference dict(checked(PyDict_New()), Py_DecRef);
    for (const auto& [key, value] : values) {
      const Reference name(from(key), Py_DecRef), item(from(value), Py_DecRef);
      if (PyDict_SetItem(dict.get(), name.get(), item.get()) != 0) throw PythonError();
    }
    return dict.release();
  }

  template <typename... T>
  static PyObject* from(const std::tuple<T...>& values) {
    Reference tuple(checked(PyTuple_New(sizeof...(T))), Py_DecRef);
    Py_ssize_t index = 0;
    std::apply([&](const auto&... value) { (PyTuple_SetItem(tuple.get(), index++, from(value)), ...); }, values);
    return tuple.release();
  }

  template <Record T>
  static PyObject* from(const T& record) {
    return from(Fields<T>::of(record));
  }
};

// What a Failure is raised as, with its kind, its cause and the exception that it carries.
inline PyObject* failure_type = PyExc_RuntimeError;

inline void set_python_error(std::exception_ptr thrown) try {
  std::rethrow_exception(thrown);
} catch (const PythonError&) {
} catch (const Failure& failure) {
  const int kind = failure.kind;
  PyObject* cause = PyUnicode_DecodeUTF8(failure.cause.data(), failure.cause.size(), "replace");  // it may name a file
  const Reference fields(Py_BuildValue("iNO", kind, cause, pointer_to(failure.raised)), Py_DecRef);
  if (fields) PyErr_SetObject(failure_type, fields.get());
} catch (const std::bad_alloc&) {
  PyErr_NoMemory();
} catch (const std::exception& error) {
  PyErr_SetString(PyExc_RuntimeError, error.what());
}

// Getting the GIL back can take milliseconds, so only a function that may wait gives it up.
enum class Gil { kHold, kRelease };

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
  PyThreadState* thread = kGil == Gil::kRelease ? PyEval_SaveThread() : nullptr;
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
