"""Tools for kernel-writing agents: they are defined once, and offered in Python, over MCP and over HTTP."""
