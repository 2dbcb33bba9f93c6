"""`sparkml-gpu train` for spark-submit: `spark-submit jobs/train.py --help`."""

import sys

from sparkml_gpu.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
