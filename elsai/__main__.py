"""`python -m elsai`."""

from elsai.cli import main

main()
