# The C++ API ships as source too: a project that finds the package compiles it against its own torch.
install(DIRECTORY include/torchtap src/handlers src/intercept src/libtorch src/precision src/preload
        DESTINATION torchtap/_adapter_src)
# Apart from the rest of src/trace, all of which is compiled into the Python recorder.
install(FILES src/format/directory/creation.cpp src/format/directory/directory.cpp src/base/escape.cpp
        DESTINATION torchtap/_adapter_src/trace_creation)
install(DIRECTORY include/torchtap DESTINATION torchtap/include)
install(FILES cmake/torchtapConfig.cmake DESTINATION torchtap/cmake)
