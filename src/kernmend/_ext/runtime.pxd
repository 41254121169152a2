# A position in PATHS, shared by all compiled modules.
cdef int path "km_path"
