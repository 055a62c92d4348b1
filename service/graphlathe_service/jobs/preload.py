"""Imported once by the fork server: whatever is done here, no job has to do."""

import gc

import onnxruntime  # noqa: F401

import graphlathe_service.cli
import graphlathe_service.jobs.process  # noqa: F401
from graphlathe import pipeline
from graphlathe.options import Options

pipeline.catalogue()
Options.parse({})
gc.freeze()  # a collection in a worker would otherwise copy every inherited page
