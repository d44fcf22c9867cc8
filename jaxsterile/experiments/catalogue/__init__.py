"""One module for each experiment. Each defines `ENTRY`, and is found by being here."""
