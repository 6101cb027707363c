// Finds the sizes and modification times of many files in one call, where os.stat would take the GIL for each.
#include "python/functions.h"

#include <sys/stat.h>

namespace torchvid::binding {
namespace {

Array stamp_files(std::vector<std::string> paths) {
  const auto stamps = std::make_shared<std::vector<int64_t>>(2 * paths.size(), -1);
  for (size_t i = 0; i < paths.size(); ++i) {
    struct stat status;
    if (paths[i].find('\0') != std::string::npos || stat(paths[i].c_str(), &status) != 0) continue;
    (*stamps)[2 * i] = status.st_size;
    (*stamps)[2 * i + 1] = status.st_mtim.tv_sec * 1'000'000'000ull + status.st_mtim.tv_nsec;
  }
  return {stamps, *stamps};
}

}  // namespace

PyMethodDef stamp_functions[] = {method<stamp_files, Gil::kRelease>("stamp_files"), {}};

}  // namespace torchvid::binding
