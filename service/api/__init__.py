"""The HTTP layer. `app.py` builds it, and `auth/authenticator.py` is where a key is checked."""
