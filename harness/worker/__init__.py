"""The disposable processes that run models and compilers, and the judge's handles on them."""
