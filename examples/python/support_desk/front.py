"""The web front. Its two workers are one identity, so a ticket can be sent again to either."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import sealwire
from fastapi import FastAPI
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import BaseModel

node = sealwire.Node("front")


@contextlib.asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with node:
        yield


app = FastAPI(lifespan=lifespan)


class Ticket(BaseModel):
    # A real desk takes this from its login.
    customer: str
    text: str


@app.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@app.post("/tickets/{number}")
async def solve(number: str, ticket: Ticket) -> StreamingResponse:
    task = node.task(f"ticket-{number}", principal=ticket.customer)
    refunds: sealwire.Rule = {
        "allow": "pay.refund",
        "at": "bank",
        "budget": {"cents": 20_000},
        "approvers": "manager",
        "approve_when": "cents > 5000",
    }
    others: list[sealwire.Rule] = [
        {"allow": "orders.find", "at": "researcher"},
        {"allow": "mail.send", "at": "mailer", "uses": 1},
    ]
    grant = task.grant("planner", rules=[refunds, *others], key="ticket")
    tokens = task.stream(
        "planner",
        "ticket.solve",
        ticket.text,
        delegate=grant,
        key="solve",
        timeout="12h",
        returns=str,
    )
    return StreamingResponse(tokens, media_type="text/plain")
