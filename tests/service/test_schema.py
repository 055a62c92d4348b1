import subprocess
import sys
from pathlib import Path


def test_schemathesis_finds_nothing(server, tmp_path):
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        Path(__file__).parents[2] / "openapi/openapi.json",
    ]
    command += ["--url", str(server.http.base_url), "--max-examples", "10", "--seed", "0", "--no-color"]
    # No schema can say which bytes are a model, so a request that fits the schema may well be refused.
    command += ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
    command += ["--phases", "examples,fuzzing,stateful"]  # the phase "coverage" tries each option on each route
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
