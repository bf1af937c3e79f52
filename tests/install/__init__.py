"""The package works when it is installed as a user would install it, away from the checkout."""
