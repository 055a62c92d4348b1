"""Graphlathe's HTTP service and command line. Nothing here is public Python API."""
