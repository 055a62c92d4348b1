"""Prints the OpenAPI document. `make openapi` stores it."""

import json

from graphlathe_service.settings import Settings
from graphlathe_service.web.app import create_app

if __name__ == "__main__":
    print(json.dumps(create_app(Settings()).openapi(), indent=2))
