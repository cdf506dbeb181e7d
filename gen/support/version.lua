-- The Makefile and CMakeLists.txt also read the version from this file.
return "0.1.0"
