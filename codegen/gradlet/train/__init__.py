"""The differentiate stage: the backward pass, the updates and the state that they keep."""
