"""Makes the import of torch cheaper in the harness's own processes."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Keep the garbage collector off what is imported, for good.

    Walking torch's objects takes a fifth of their import, and as long again at exit. In a forked child, it
    would also copy their pages.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
