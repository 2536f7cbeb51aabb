"""Flags whose meaning the builder settles, since a worker knows neither the GPU nor what gets linked."""

# As `-arch=native`, but with sm_100a in place of sm_100.
NATIVE_OR_100A = "-arch=native+100a"
# As `-lcuda`, but a machine without the driver can link code that doesn't call it.
DRIVER_IF_CALLED = "-Wl,--as-needed,-lcuda"
