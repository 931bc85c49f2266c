import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
from functools import cache
from common import run_all

@cache
def square(number):
    return number**2

def run(seed):
    return {"square": square(seed)}

if __name__ == "__main__":
    print(run_all(run, [{"seed": 2}, {"seed": 3}], jobs=2)["square"].tolist())
"""


def test_a_script_with_a_cached_helper_runs_in_two_jobs(benchmark, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT, encoding="utf-8")
    path = {"PYTHONPATH": str(Path(benchmark("common").__file__).parent)}
    command = [sys.executable, tmp_path / "script.py"]
    done = subprocess.run(command, env=os.environ | path, capture_output=True, text=True)
    assert done.stdout.strip() == "[4, 9]", done.stderr
