"""The generators at work together: their pool of candidates, and the pick among them."""
