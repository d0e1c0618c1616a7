import sys

from torchtap.cli import main

sys.exit(main())
