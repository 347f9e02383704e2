"""Plugin actors and the dispatcher that runs their chains."""
