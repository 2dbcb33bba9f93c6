import sys

from sparkml_gpu.cli import main

sys.exit(main())
