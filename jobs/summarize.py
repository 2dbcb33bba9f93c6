"""`sparkml-gpu summarize` for spark-submit: `spark-submit jobs/summarize.py --help`."""

import sys

from sparkml_gpu.cli import main

if __name__ == "__main__":
    sys.exit(main(["summarize", *sys.argv[1:]]))
