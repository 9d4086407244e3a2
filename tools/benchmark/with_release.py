"""The first release, in a venv of its own."""

from with_elsai import Elsai
from workloads import main

main(Elsai)
