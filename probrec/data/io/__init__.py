"""Reading and writing files, and the ready-made sets."""
