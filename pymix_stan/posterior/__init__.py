"""The likelihood of rows under draws, and what is evaluated from it."""
