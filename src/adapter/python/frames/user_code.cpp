#include "adapter/python/frames/user_code.h"

#include "adapter/python/frames/loaded_torch.h"

namespace torchtap::adapter {

size_t package_start_in(std::string_view file) {
  // Another environment's packages can be on the path too.
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const size_t found = file.rfind(folder); found != std::string_view::npos) {
      return found + folder.size();
    }
  }
  size_t longest = 0;
  for (const std::string& folder : LoadedTorch::get().library_folders) {
    if (file.starts_with(folder)) longest = std::max(longest, folder.size());
  }
  return longest;
}

bool is_users_frame(RawFrame* frame, std::string_view callee) {
  const std::string_view file = bytes_of(code_of(frame)->co_filename);
  if (!file.starts_with('<')) return package_start_in(file) == 0;
  // Code without a file is frozen or generated, unless it is the main program itself, as under
  // `python -c` or at a prompt. multiprocessing starts its workers with `python -c` too.
  PyObject* module = PyDict_GetItemString(globals_of(frame), "__name__");
  PyObject* main_file = PyDict_GetItemString(globals_of(frame), "__file__");
  return module != nullptr && bytes_of(module) == "__main__" &&
         (main_file == nullptr || bytes_of(main_file) == file) &&
         !callee.substr(package_start_in(callee)).starts_with("multiprocessing/");
}

}  // namespace torchtap::adapter
