cmake_minimum_required(VERSION 3.16)
set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/toolchain.cmake" CACHE FILEPATH "")
project(firmware C)

if(CPU STREQUAL "cortex-m4")
  set(machine mps2-an386)
elseif(CPU STREQUAL "cortex-m55")
  set(machine mps3-an547)
else()
  message(FATAL_ERROR "CPU must be cortex-m4 or cortex-m55, not '${CPU}'")
endif()

# A product would have its model in the repository, and its samples from a sensor.
set(DIGITS "${CMAKE_BINARY_DIR}/digits" CACHE PATH "Where the model and the samples are, or are to be made")
if(NOT EXISTS "${DIGITS}/samples.h")
  find_program(PYTHON NAMES python3 python)
  foreach(script ../digits/make_model.py make_samples.py)
    execute_process(COMMAND "${PYTHON}" "${CMAKE_CURRENT_SOURCE_DIR}/${script}" "${DIGITS}" RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR "${script} failed; it needs a Python with gradlet and scikit-learn")
    endif()
  endforeach()
endif()

execute_process(COMMAND gradlet --cmake-module OUTPUT_VARIABLE module OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT module)
  message(FATAL_ERROR "gradlet is not on PATH")
endif()
include("${module}")
gradlet_add_model(digits MODEL "${DIGITS}/digits.onnx" RECIPE recipe.toml OPTIONS --target ${CPU})

add_executable(firmware.elf main.c board.c flash.c)
target_include_directories(firmware.elf PRIVATE "${DIGITS}")
target_compile_options(firmware.elf PRIVATE -O2 -Wall -Wextra)
target_link_libraries(firmware.elf digits)
target_link_options(firmware.elf PRIVATE -nostartfiles -Wl,--gc-sections "-T${CMAKE_CURRENT_SOURCE_DIR}/board.ld")

add_custom_target(run
  COMMAND qemu-system-arm -M ${machine} -display none -nic none -icount shift=5,sleep=off -chardev stdio,id=console
          -semihosting-config enable=on,chardev=console -kernel $<TARGET_FILE:firmware.elf>
  USES_TERMINAL VERBATIM)
