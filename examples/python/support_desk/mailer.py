"""A background job. Its sender hears how it has ended."""

import time
from pathlib import Path

import sealwire

node = sealwire.Node("mailer")
outbox = Path("mail")
outbox.mkdir(exist_ok=True)


@node.handle("mail.send", idempotent=True)
def send(request: sealwire.Request[str]) -> None:
    """Mails a text to the task's customer."""
    time.sleep(0.3)
    (outbox / f"{request.position}.txt").write_text(f"To {request.principal}: {request.args}")


node.serve().wait()
