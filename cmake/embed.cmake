# Writes OUTPUT, which defines `FUNCTION()`: the bytes of each file in FOLDER, by file name.
file(GLOB files LIST_DIRECTORIES false "${FOLDER}/*")
set(entries "")
foreach(file IN LISTS files)
  get_filename_component(name "${file}" NAME)
  file(SIZE "${file}" size)
  file(READ "${file}" hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  string(APPEND entries "{\"${name}\", {\"${escaped}\", ${size}}},\n")
endforeach()
file(WRITE "${OUTPUT}"
     "#include \"bitwright/core/embedded.h\"\nbitwright::EmbeddedFiles bitwright::${FUNCTION}() { return {\n${entries}}; }\n")
