# gradlet_add_model(NAME MODEL file [RECIPE file] [OPTIONS flag...] [DEPENDS file...])
#
# Compiles a model into ${CMAKE_CURRENT_BINARY_DIR}/gradlet/NAME and defines the library target NAME, or
# gradlet_NAME if CMake reserves that. The next build compiles it again if the model, the recipe, a file in DEPENDS or
# the options have changed, or gradlet was upgraded.
include_guard(GLOBAL)

function(gradlet_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;RECIPE" "OPTIONS;DEPENDS")
  if(NOT arg_MODEL OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: gradlet_add_model(NAME MODEL file [RECIPE file] [OPTIONS flag...] [DEPENDS file...])")
  endif()
  find_program(GRADLET_EXECUTABLE gradlet NO_CMAKE_FIND_ROOT_PATH)
  if(NOT EXISTS "${GRADLET_EXECUTABLE}")
    message(FATAL_ERROR "cannot find gradlet; put it on PATH, or set GRADLET_EXECUTABLE to its full path")
  endif()
  file(TIMESTAMP "${GRADLET_EXECUTABLE}" inputs UTC)

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/gradlet/${name}")
  set(arguments compile "${arg_MODEL}" -o "${folder}" ${arg_OPTIONS} --name "${name}")
  if(arg_RECIPE)
    list(APPEND arguments --recipe "${arg_RECIPE}")
  endif()
  string(APPEND inputs "${arguments}\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${GRADLET_EXECUTABLE}")
  foreach(input IN LISTS arg_MODEL arg_RECIPE arg_DEPENDS)
    get_filename_component(input "${input}" ABSOLUTE)
    if(NOT EXISTS "${input}")
      message(FATAL_ERROR "gradlet_add_model(${name}): ${input} does not exist")
    endif()
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${input}")
    file(SHA256 "${input}" digest)
    string(APPEND inputs "${digest}\n")
  endforeach()

  # This runs while configuring, since the folder's own CMakeLists.txt has the flags for the recipe's target.
  set(earlier "")
  if(EXISTS "${folder}.stamp" AND EXISTS "${folder}/CMakeLists.txt")
    file(READ "${folder}.stamp" earlier)
  endif()
  if(NOT inputs STREQUAL earlier)
    file(REMOVE "${folder}.stamp")
    execute_process(
      COMMAND "${GRADLET_EXECUTABLE}" ${arguments}
      WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
      RESULT_VARIABLE failed
      ERROR_VARIABLE problem)
    if(failed)
      message(FATAL_ERROR "gradlet_add_model(${name}) failed (${failed}): ${problem}")
    elseif(problem)
      message(WARNING "${problem}")
    endif()
    file(WRITE "${folder}.stamp" "${inputs}")
  endif()
  add_subdirectory("${folder}" "${folder}.build")
endfunction()
