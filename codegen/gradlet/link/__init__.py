"""The link stage: names and addresses for everything, gathered in one record for the emitter."""
