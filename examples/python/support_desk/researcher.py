"""A researcher. Three run in one directory, and share the work."""

import time
from dataclasses import dataclass
from datetime import date

import sealwire

node = sealwire.Node("researcher")


@dataclass
class Query:
    order: int


@dataclass
class Order:
    number: int
    item: str
    cents: int
    bought: date


ORDERS = [
    Order(101, "mug", 1_200, date(2027, 1, 2)),
    Order(102, "coat", 14_000, date(2027, 1, 2)),
    Order(103, "lamp", 9_000, date(2026, 12, 20)),
    Order(104, "sofa", 90_000, date(2026, 12, 1)),
]


@node.handle("orders.find", idempotent=True)
def find(request: sealwire.Request[Query]) -> Order:
    """Finds an order by its number."""
    time.sleep(0.3)
    for order in ORDERS:
        if order.number == request.args.order:
            return order
    raise sealwire.HandlerError("there is no such order", safe_to_retry=True)


node.serve().wait()
