# Builds the addons. `fulmen setup` runs this through cmake-js, which supplies the CMAKE_JS_* variables.
cmake_minimum_required(VERSION 3.18)
project(fulmen LANGUAGES CXX)

set(LIBTORCH "" CACHE PATH "An unpacked libtorch, or the torch folder of PyTorch's wheel")
if(NOT EXISTS "${LIBTORCH}/lib/libtorch_cpu.so")
  message(FATAL_ERROR "No libtorch at '${LIBTORCH}'. Run `fulmen setup`, or pass -DLIBTORCH=<folder>.")
endif()

file(READ "${LIBTORCH}/include/torch/headeronly/version.h" version_header)
string(REGEX MATCH "\"([0-9]+\\.[0-9]+\\.[0-9]+)" _ "${version_header}")
set(libtorch_version "${CMAKE_MATCH_1}")
if(libtorch_version VERSION_LESS 2.11)
  message(FATAL_ERROR "Fulmen needs libtorch 2.11 or later, not ${libtorch_version}.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The loader opens libtorch by absolute path first, so an addon works wherever libtorch lies.
set(CMAKE_SKIP_RPATH ON)

find_program(CCACHE ccache)
if(CCACHE)
  # With paths taken relative to the project, clones in different folders share their results.
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CMAKE_COMMAND}" -E env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${CCACHE}")
endif()

option(FULMEN_SANITIZE "Build the addons with AddressSanitizer and UBSan, for `npm run test:sanitize`" OFF)
if(FULMEN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -O1 -g1 -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

function(add_addon name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX ".node")
  target_include_directories(${name} PRIVATE native)
  target_include_directories(${name} SYSTEM PRIVATE ${CMAKE_JS_INC} "${LIBTORCH}/include")
  target_compile_definitions(${name} PRIVATE
    NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS AT_PER_OPERATOR_HEADERS)
  target_compile_options(${name} PRIVATE -Wall -Wextra)
  target_link_directories(${name} PRIVATE "${LIBTORCH}/lib")
  target_link_libraries(${name} PRIVATE torch_cpu c10)
  # Graph nodes and thread-local state point into the addon after the worker that loaded it has gone.
  target_link_options(${name} PRIVATE -Wl,-z,nodelete)
  # The loader reads this stamp, and refuses another libtorch before it has loaded anything.
  set(stamp "$<TARGET_FILE_DIR:${name}>/${name}.json")
  add_custom_command(TARGET ${name} PRE_LINK VERBATIM COMMAND "${CMAKE_COMMAND}" -E rm -f "${stamp}")
  add_custom_command(TARGET ${name} POST_BUILD VERBATIM
    COMMAND "${CMAKE_COMMAND}" -E echo "{\"libtorch\": \"${libtorch_version}\"}" > "${stamp}")
endfunction()

file(GLOB core_sources CONFIGURE_DEPENDS native/capture/*.cpp native/core/*.cpp native/distributed/*.cpp native/kernels/*.cpp)
# Fulmen's own kernels run only where the processor has their instructions. They are linked last, because the
# linker keeps the first copy of an inline function, and that must be one that runs everywhere.
file(GLOB kernel_sources CONFIGURE_DEPENDS native/kernels/vector/*.cpp)
set(kernel_options -ffp-contract=fast -fno-math-errno)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  list(APPEND kernel_options -mavx2 -mfma)
endif()
set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_OPTIONS "${kernel_options}")
add_addon(core ${core_sources} ${kernel_sources})
# The headers of the Reducer, which those of Gloo and NCCL include, reach into libtorch's C++ front end.
set(front_end "-isystem;${LIBTORCH}/include/torch/csrc/api/include")

# These builds are rare, so ccache seldom has them. Most of their time goes to libtorch's headers, so each folder
# is compiled as one file.
if(FULMEN_SANITIZE OR CMAKE_CROSSCOMPILING)
  target_compile_options(core PRIVATE "${front_end}")
  set_target_properties(core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source ${core_sources})
    string(REGEX REPLACE ".*/([^/]+)/[^/]+$" "\\1" folder "${source}")
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${folder})
  endforeach()
else()
  set_source_files_properties(native/distributed/reducer.cpp native/distributed/rendezvous.cpp
    PROPERTIES COMPILE_OPTIONS "${front_end}")
endif()

# The cuda addon is built only on request. It needs CUDA's headers but no nvcc: they come from the nvidia-*
# wheels beside libtorch, or from the toolkit at CUDA_HOME.
if(EXISTS "${LIBTORCH}/lib/libtorch_cuda.so")
  file(GLOB cuda_sources CONFIGURE_DEPENDS native/cuda/*.cpp)
  set_source_files_properties(native/cuda/nccl.cpp PROPERTIES COMPILE_OPTIONS "${front_end}")
  file(GLOB cuda_roots "${LIBTORCH}/../nvidia/*" $ENV{CUDA_HOME})
  list(TRANSFORM cuda_roots APPEND /include OUTPUT_VARIABLE cuda_headers)
  list(TRANSFORM cuda_roots APPEND /lib*/libcudart.so.?? OUTPUT_VARIABLE cuda_runtime_patterns)
  file(GLOB cuda_runtime ${cuda_runtime_patterns})
  add_addon(cuda ${cuda_sources} native/core/callback.cpp native/core/instance.cpp native/core/tensor_table.cpp)
  set_target_properties(cuda PROPERTIES EXCLUDE_FROM_ALL ON)
  target_include_directories(cuda SYSTEM PRIVATE ${cuda_headers})
  # libtorch_cuda registers its kernels as it loads, so it counts even where no symbol of it is used.
  target_link_libraries(cuda PRIVATE -Wl,--no-as-needed torch_cuda c10_cuda ${cuda_runtime})
endif()

# The xla addon links no libtorch. PJRT's header comes from the CPU plugin's wheel, which `fulmen setup --xla` fetches.
if(EXISTS "${PJRT_HEADERS}/pjrt_c_api.h")
  add_library(xla MODULE EXCLUDE_FROM_ALL native/xla/addon.cpp native/xla/pjrt.cpp)
  set_target_properties(xla PROPERTIES PREFIX "" SUFFIX ".node")
  target_include_directories(xla PRIVATE native)
  target_include_directories(xla SYSTEM PRIVATE ${CMAKE_JS_INC} "${PJRT_HEADERS}")
  target_compile_definitions(xla PRIVATE
    NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS NODE_ADDON_API_CPP_EXCEPTIONS_ALL NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)
  # PJRT's arguments are structures, of which a call names a few fields and leaves the rest zero.
  target_compile_options(xla PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
  target_link_libraries(xla PRIVATE ${CMAKE_DL_LIBS})
  # Its clients outlive the worker that loaded it.
  target_link_options(xla PRIVATE -Wl,-z,nodelete)
endif()

# A device over host memory. Only the tests of placement build and load it.
add_addon(stand_in native/stand_in/device.cpp)
set_target_properties(stand_in PROPERTIES EXCLUDE_FROM_ALL ON)
target_compile_options(stand_in PRIVATE -O0)
