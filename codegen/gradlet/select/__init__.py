"""The select stage: what learns, by which loss and which optimizer."""
