"""One module for each model. Each defines `PHYSICS`, and is found by being here."""
