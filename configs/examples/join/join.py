"""Joins a file of orders with the products, which a container reads only for its first task."""

import csv
from pathlib import Path

from heddle import registry, worker


def rows(path: Path) -> list[list[str]]:
    with path.open(newline="") as file:
        return list(csv.reader(file))


def join(task: worker.Task) -> None:
    products = registry.get("products")
    if products is None:
        print("indexing the products")
        parts = Path(task.inputs, "products").iterdir()
        products = {row[0]: row[1] for part in parts for row in rows(part)}
        registry.put("products", products, "dag")
    orders = Path(task.item.decode())
    with open(f"joined-{orders.name}", "w", newline="") as file:
        joined = csv.writer(file, lineterminator="\n")
        for order, product, quantity in rows(orders):
            if product in products:
                joined.writerow([order, products[product], quantity])


worker.serve(join)
