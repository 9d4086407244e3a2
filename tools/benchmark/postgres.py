"""Print the URLs of some empty databases, and serve them until standard input is closed."""

import sys

from tests.servers import Postgres

with Postgres() as server:
    print(*(server.new_database() for _ in range(int(sys.argv[1]))), flush=True)
    sys.stdin.read()
