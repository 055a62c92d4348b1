"""The HTTP service and the command line. Nothing here is a Python API."""
