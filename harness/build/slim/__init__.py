"""Builds over small stand-ins for torch's headers.

A slim build must accept and reject the same files as a stock one. Many solutions catch a failed build and
fall back to other code, so accepting more would change which code runs.

The kit holds an index of the real headers, and a glue library that is built against them. For each source,
every torch header that it includes gets a stand-in. The stand-in `Tensor` is one pointer, as the real one
is. Each function and method that the source names is pasted from the index as a bare declaration, with all
of its overloads, and links to torch or to the glue. A small template over Python's C API replaces pybind11.

Most names therefore work without being listed. To cover another class or namespace, list it in skeleton.py,
and declare its outline in include/kh/. Templates have to be written out there.
tests/build/test_differential.py compares the two kinds of build.
"""
