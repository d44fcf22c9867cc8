"""One module for each kind of data. Each defines `ENTRIES`, and is found by being here."""
