"""Tools for kernel-writing agents: one definition, offered in Python, over MCP and over HTTP."""
