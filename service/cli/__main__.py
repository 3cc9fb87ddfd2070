"""`python -m service.cli` is the `fitserve` command."""

from service.cli import main

main()
