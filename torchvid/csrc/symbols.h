#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace torchvid {

// A shared library that is opened at run time and never closed.
class Symbols {
 public:
  explicit Symbols(const char* path) : library_(dlopen(path, RTLD_NOW)) {
    if (!library_) throw std::runtime_error(dlerror());
  }

  template <typename Function>
  void operator()(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(dlsym(library_, name));
    if (!function) throw std::runtime_error(dlerror());
  }

 private:
  void* library_;
};

}  // namespace torchvid
