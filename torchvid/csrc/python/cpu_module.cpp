#include "python/functions.h"

PyMODINIT_FUNC PyInit__cpu() {
  using namespace torchvid::binding;
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "torchvid._cpu", nullptr, -1, job_functions};
  Reference module(PyModule_Create(&definition), Py_DecRef);
  const bool is_whole = module && PyModule_AddFunctions(module.get(), video_functions) == 0 &&
                        PyModule_AddFunctions(module.get(), errand_functions) == 0 &&
                        PyModule_AddFunctions(module.get(), stamp_functions) == 0 &&
                        PyModule_AddFunctions(module.get(), sound_functions) == 0 &&
                        (failure_type = PyErr_NewException("torchvid._cpu.Failure", nullptr, nullptr)) &&
                        PyModule_AddObjectRef(module.get(), "Failure", failure_type) == 0;
  return is_whole ? module.release() : nullptr;
}
