"""The contract's tests, together."""

from elsai.testing._contract.caches import Caches
from elsai.testing._contract.ledger import Ledger
from elsai.testing._contract.logs import Logs
from elsai.testing._contract.orders import Orders
from elsai.testing._contract.plans import Plans
from elsai.testing._contract.records import RecordsAndBlobs
from elsai.testing._contract.searches import Searches


class StoreContract(Logs, Orders, Plans, RecordsAndBlobs, Ledger, Caches, Searches):
    """Subclass it as `Test…` in a pytest module, with a `store` fixture that gives an empty store."""
