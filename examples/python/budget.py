"""A task may spend 500 in all, also if its planner restarts. This one uses no asyncio."""

import tempfile

import sealwire


def main(folder: str) -> None:
    planner, worker = sealwire.Node(f"{folder}/planner"), sealwire.Node(f"{folder}/worker")
    shop = sealwire.Node(f"{folder}/shop", listen="127.0.0.1:0", trust={planner: "shop.*"})

    @shop.handle("shop.buy")
    def buy(request: sealwire.Request) -> str:
        return f"bought {request.args['item']}"

    def run_planner(orders: list[tuple[str, int]]) -> None:
        with planner:
            task = planner.task("restock", at=shop, budget={"amount": 500})
            grant = task.grant(worker, allow="shop.buy", where="item in ink, paper")
            # A grant is one line of text, and of no use to anyone but its holder.
            work = worker.join(str(grant))
            for item, amount in orders:
                try:
                    print(work.call(shop, "shop.buy", {"item": item, "amount": amount}).wait())
                except sealwire.Refused as refusal:
                    print(f"no {item}: {refusal.code}, as {refusal.reason}")
            print("left:", task.remaining(shop, grant).wait()[0].budget)

    with worker, shop:
        run_planner([("ink", 300), ("yacht", 1)])
        run_planner([("paper", 300), ("paper", 150)])


with tempfile.TemporaryDirectory() as folder:
    main(folder)
