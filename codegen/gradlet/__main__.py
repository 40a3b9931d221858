import sys

from gradlet.cli.main import main

sys.exit(main())
