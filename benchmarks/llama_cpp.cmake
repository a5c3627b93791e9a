# Read by llama.cpp's build. Its Python package insists on the library of its command-line tools,
# which the benchmarks do not use and which takes the longest to compile.
set(LLAMA_BUILD_COMMON OFF)
