"""``python -m bayesaq``."""

from bayesaq.cli import main

main()
