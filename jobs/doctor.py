"""`sparkml-gpu doctor` for spark-submit: `spark-submit jobs/doctor.py --help`."""

import sys

from sparkml_gpu.cli import main

if __name__ == "__main__":
    sys.exit(main(["doctor", *sys.argv[1:]]))
