"""`sparkml-gpu score` for spark-submit: `spark-submit jobs/score.py --help`."""

import sys

from sparkml_gpu.cli import main

if __name__ == "__main__":
    sys.exit(main(["score", *sys.argv[1:]]))
