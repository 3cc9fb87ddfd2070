"""The admin key and the allowed origin of the `keyed` server."""

ADMIN_KEY = "an-admin-key-for-tests"
SHOP = "https://shop.example"


def bearer(key):
    return {"authorization": f"Bearer {key}"}
