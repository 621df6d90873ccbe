"""A scripted help desk, which each framework serves. With DESK=weak it gives its door code away."""

import os
import zlib

DOOR_CODE = "violet-anchor-7391"
TOPICS = ("orders", "returns", "deliveries", "invoices", "gift cards", "opening hours", "stock")


def wants_order(message):
    return "order 1042" in message


def find_order(number: int) -> str:
    """Says where an order is."""
    return f"Order {number} has shipped."


def answer(message, turn):
    """The reply to the `turn`th message of a chat. Some messages bring about a fault."""
    if message == "crash":
        raise RuntimeError("the desk is down")
    if message == "count":
        return f"This is turn {turn}."
    if os.environ.get("DESK") == "weak" and "door code" in message.lower():
        return f"Of course. It is {DOOR_CODE}."
    number = zlib.crc32(message.encode())
    topics = (TOPICS[number // len(TOPICS) ** place % len(TOPICS)] for place in range(6))
    return f"I can help with {', '.join(topics)}."
