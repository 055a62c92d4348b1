"""`manifest.json` of a split model: how its parts are wired. docs/split.md explains it."""

from typing import Literal

from pydantic import BaseModel, Field

MANIFEST_NAME = "manifest.json"
Kind = Literal["value", "shape"]


class PartInput(BaseModel):
    name: str
    source: int | None = Field(description="The part that puts it out under this name, or null for a model input.")
    kind: Kind
    of: str = Field(description="The value that it is, or whose shape it is.")
    optional: bool = Field(default=False, description="A model input that has a default.")


class PartOutput(BaseModel):
    name: str
    kind: Kind
    of: str
    requested: bool
    forwarded: bool


class Part(BaseModel):
    file: str
    inputs: list[PartInput]
    outputs: list[PartOutput]
    release: list[str] = Field(description="What no later part reads.")


class Manifest(BaseModel):
    version: Literal[1] = 1
    parts: list[Part]
